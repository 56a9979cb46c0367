// Which weights a block of weight_gradient.cu computes, and from which boxes of pixels.
#pragma once

#include <autotune/gemm/pipeline.cuh>
#include <autotune/gemm/scheduler.cuh>
#include <autotune/gemm/split_k.cuh>

#include "../../../common/split_k.cuh"
#include "head_start.cuh"

constexpr int consumer_m = A_ROW_BYTES / sizeof(Element);
constexpr int block_channels = ROW_BYTES / sizeof(Element), consumer_n = N_BLOCKS * block_channels;
constexpr int batch_axis = AXES - 1;

using SplitK = gemm::InterleavedSplitK<CLUSTER>;

// Pixel `i` of A meets pixel `i * stride + tap * dilation - padding` of B.
struct Axis {
  int a_size, b_size, kernel, stride, padding, dilation;
  int box, boxes;
  Divisor b_step;    // from one box of B to the next
  Divisor tap_runs;  // the taps, or with a halo their runs of N_BLOCKS
};

struct Channels {
  int count, pitch, slab;
  Divisor group;
  int weight_pitch;
};

struct Tiling {
  Axis axes[AXES];  // The innermost comes first, and the batch is the last.
  int halo_axis;    // `batch_axis` if there is no halo
  Channels a, b;
  int first_tap_offset, tap_pitch;  // in the weights
  int makes_false_nans;
  Divisor sets;  // the N-blocks of one tap
  Divisor n_tiles, m_tiles, consumers_n;
  int consumers_m, consumers, stages, stage_bytes;
  int b_copy_bytes, b_copy_pitch, between_n_blocks, b_row_stride;
  Pieces prefetch;

  __device__ __forceinline__ bool has_halo() const { return halo_axis < batch_axis; }
};

// ROW_BYTES of B's channels at one tap.
struct NBlock {
  int channel, tap = 0, offsets[AXES] = {};
  bool exists = true;

  // The index-th of those that the column-th consumer along all of N multiplies.
  __device__ __forceinline__ NBlock(const Tiling& tiling, unsigned column, int index) {
    unsigned rest = tiling.has_halo() ? column : column * N_BLOCKS + index;
    channel = take_coordinate(rest, tiling.sets) * block_channels;
#pragma unroll
    for (int i = 0, taps = 1; i < batch_axis; taps *= tiling.axes[i++].kernel) {
      const Axis& axis = tiling.axes[i];
      int along = take_coordinate(rest, axis.tap_runs);
      if (i == tiling.halo_axis) along = along * N_BLOCKS + index;
      exists &= along < axis.kernel;
      offsets[i] = along * axis.dilation - axis.padding;
      tap += along * taps;
    }
    exists &= rest == 0;
  }
};

// The block's tile, whose rows and columns count from the start of the slab. A whole warp makes it,
// and each lane keeps one of its N-blocks.
struct Tile : gemm::Work {
  static constexpr bool is_last = true;

  const Tiling& tiling;
  unsigned slab = blockIdx.y;
  const int n_tile = take_coordinate(slab, tiling.n_tiles);
  const int m_tile = take_coordinate(slab, tiling.m_tiles);
  const int rows = min(tiling.a.slab, tiling.a.count - a_channel(0));
  NBlock lane_block = n_block(lane_index() / N_BLOCKS, lane_index() % N_BLOCKS);
  unsigned first_box[AXES], boxes[AXES], k_tiles = 1;

  // K leaves out the boxes in which all of the tile's taps fall on padding.
  __device__ __forceinline__ explicit Tile(const Tiling& tiling) : tiling(tiling) {
    lane_block.exists &= lane_index() / N_BLOCKS < tiling.consumers_n.value;
#pragma unroll
    for (int i = 0; i < AXES; ++i) {
      const Axis& axis = tiling.axes[i];
      int first = 0, last = axis.boxes - 1;
      if (i < batch_axis) {
        const int offset = lane_block.offsets[i];
        const int from = unsigned(max(axis.stride - offset - 1, 0)) / axis.b_step;
        const int to = unsigned(max(axis.b_size - offset - 1, 0)) / axis.b_step;
        last = min(__reduce_max_sync(~0u, lane_block.exists ? to : 0), last);
        first = __reduce_min_sync(~0u, lane_block.exists ? min(from, last) : last);
      }
      first_box[i] = first, boxes[i] = last + 1 - first, k_tiles *= boxes[i];
    }
  }

  static __device__ __forceinline__ int k_first() { return SplitK::first(); }
  static __device__ __forceinline__ int k_stride() { return SplitK::stride(); }
  // The mainloop needs a K-tile. One past the end lies outside the batch, and loads as zeros.
  __device__ __forceinline__ int k_end() const { return max(int(k_tiles), k_first() + 1); }

  // A K-tile's place along each axis, from `first_box` on.
  __device__ __forceinline__ void locate_box(unsigned k_tile, unsigned (&box)[AXES]) const {
#pragma unroll
    for (int i = 0; i < batch_axis; ++i) box[i] = k_tile % boxes[i], k_tile /= boxes[i];
    box[batch_axis] = k_tile;
  }

  __device__ __forceinline__ int a_channel(int row) const { return slab * tiling.a.slab + row; }
  __device__ __forceinline__ int b_channel(int column) const {
    return slab * tiling.b.slab + column;
  }

  __device__ __forceinline__ int first_row(int consumer_row) const {
    return (m_tile * tiling.consumers_m + consumer_row) * consumer_m;
  }

  __device__ __forceinline__ NBlock n_block(int consumer_column, int index) const {
    return {tiling, n_tile * tiling.consumers_n.value + consumer_column, index};
  }
};

struct Consumer {
  const Tiling& tiling;
  const unsigned index = warp_index() / 4, row = index / tiling.consumers_n;
  const unsigned column = index - row * tiling.consumers_n.value;
};

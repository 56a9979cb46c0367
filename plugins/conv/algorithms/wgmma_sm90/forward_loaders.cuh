// The loaders of forward.cu.
//
// Shared memory holds the stages of B, and then those of A. Boxes for TMA stores, or a K-split's
// sums, may follow at the end. A stage of A is one swizzled row of ROW_BYTES for each pixel.
#pragma once

#include <autotune/gemm/accumulators.cuh>
#include <autotune/gemm/loader.cuh>
#include <autotune/gemm/tf32x3.cuh>

#include "forward_scheduler.cuh"

enum class LayoutB {
  k_major,   // one row of ROW_BYTES for each result channel
  permuted,  // the same, in an order that gives each lane 16 bytes of consecutive results
  n_major,   // one row for each source channel, which is how a data gradient finds the weights
};
constexpr bool b_is_permuted = LayoutB::B_LAYOUT == LayoutB::permuted;
constexpr bool b_is_n_major = LayoutB::B_LAYOUT == LayoutB::n_major;

using Acc = gemm::Accumulators<Element, M64_TILES, TILE_N, b_is_permuted>;

// Narrow groups make B block-diagonal. Only its square blocks of this side are kept and multiplied.
constexpr int diagonal_side = DIAGONAL > 16 ? DIAGONAL : 16;

// An N-major stage is cut along N into boxes, each as wide as its swizzle.
constexpr int b_row_bytes = DIAGONAL           ? 2 * diagonal_side
                            : !b_is_n_major    ? ROW_BYTES
                            : TILE_N % 64 == 0 ? 128
                                               : 64;
constexpr int b_box_bytes = DIAGONAL ? 16 : row_channels * b_row_bytes;
constexpr int b_tile_bytes = TILE_N * (DIAGONAL ? b_row_bytes : ROW_BYTES);

__shared__ gemm::Pipeline<MAX_A_STAGES> a_pipeline;
__shared__ gemm::Pipeline<MAX_B_STAGES, CLUSTER_M> b_pipeline;
__shared__ gemm::Tf32Splitter<MAX_B_STAGES, b_tile_bytes, 2> b_splitter;

__device__ __forceinline__ unsigned b_stage(unsigned stage) {
  return gemm::stages_base() + stage * b_tile_bytes * (TF32X3 ? 2 : 1);
}

struct WeightTile {
  static constexpr bool is_mn_major = b_is_n_major;
  unsigned stage;

  __device__ __forceinline__ auto descriptors() const {
    if constexpr (b_is_n_major) {
      return gemm::MnMajorTile<b_row_bytes, b_box_bytes>{b_stage(stage)}.descriptors();
    } else {
      return gemm::KMajorTile<b_row_bytes>{b_stage(stage)}.descriptors();
    }
  }
};

// A consumer's strip of a box of pixels, whose rows of 8 lie `width` pixels apart.
struct StripTile {
  static constexpr bool is_mn_major = false;
  unsigned address, width;

  __device__ __forceinline__ auto descriptors() const {
    const auto start = matrix_descriptor<ROW_BYTES>(address, 16, width * ROW_BYTES);
    return [=, width = width](int mn, int step) {
      return start + mn / 8 * width * (ROW_BYTES / 16) + 2 * step;
    };
  }
};

// A, by im2col loads or as a box. Each of the warp's first `a_copies` lanes issues one of a stage's
// loads.
struct SourceLoader : gemm::Loader<SourceLoader> {
  static constexpr bool whole_warp = true;

  const TensorMap& map;
  const Tiling& tiling;
  const int first_row = warp_index() / 4 * (BOXES ? 8 : 64 * M64_TILES);

  __device__ __forceinline__ auto& pipeline() const { return a_pipeline; }
  __device__ __forceinline__ unsigned stages() const { return tiling.a_stages; }
  __device__ __forceinline__ unsigned address(unsigned stage) const {
    return b_stage(tiling.b_stages) + stage * tiling.a_stage_bytes;
  }
  __device__ __forceinline__ unsigned load_bytes() const {
    return tiling.a_copies * tiling.a_copy_bytes;
  }

  template <class Fill>
  __device__ __forceinline__ void for_each_stage(const Tile& tile, Fill fill) const {
    const unsigned lane = lane_index();
    const int first_source = tile.columns.slab * tiling.channels.slab_sources;
    const Pixel start = tile.pixel(tiling, BOXES ? 0 : lane * (tiling.a_copy_bytes / ROW_BYTES));
    KTile k = KTile::first_of(tile);
#pragma unroll 1
    for (int load = 0; load < tile.k_end(); ++load) {
      fill([&](unsigned stage, auto acquire) {
        Barrier& full = acquire();
        const unsigned to = address(stage) + lane * tiling.a_copy_bytes;
        const int channel = first_source + k.channel;
        const Coordinates offsets = tile.offsets(k.tap, first_halo_axis);
        if (lane < tiling.a_copies) {
          BOXES ? start.load_source_box(to, map, channel, offsets, full)
                : start.load_source(to, map, channel, offsets, full);
        }
        k.advance(tile, first_halo_axis);
      });
    }
  }

  // With a halo, each tap starts at another row.
  __device__ __forceinline__ auto tile(unsigned stage, const Tile& tile, const KTile& k) const {
    const Coordinates offsets = tile.offsets(k.tap);
    const unsigned tap_row =
        (HALO > 1 ? offsets[axes - 2] * tiling.a_width : 0) + (HALO > 0 ? offsets[axes - 1] : 0);
    const unsigned start = address(stage) + (first_row + tap_row) * ROW_BYTES;
#if BOXES
    return StripTile{start, tiling.a_width};
#else
    return gemm::KMajorTile<ROW_BYTES>{start};
#endif
  }
};

// B, a K-tile to a stage. Each block of a cluster multicasts a part of its rows to all of them.
struct WeightLoader : gemm::Loader<WeightLoader> {
  static constexpr bool is_known_resident = B_RESIDENT;

  const TensorMap& map;
  const Tiling& tiling;

  __device__ __forceinline__ auto& pipeline() const { return b_pipeline; }
  __device__ __forceinline__ unsigned stages() const { return tiling.b_stages; }
  __device__ __forceinline__ unsigned load_bytes() const { return b_tile_bytes; }
  __device__ __forceinline__ bool is_resident() const {
    return B_RESIDENT || !HALO && tiling.b_fits;
  }

  template <class Fill>
  __device__ __forceinline__ void for_each_stage(const Tile& tile, Fill fill) const {
    KTile k = KTile::first_of(tile);
#pragma unroll 1
    for (int left = tile.k_tiles(); left > 0; --left, k.advance(tile)) {
      const int tap = tile.tap_index(k.tap), channel = k.channel;
      fill([&](unsigned stage, auto acquire) {
        const unsigned address = b_stage(stage);
        load(address, tile.columns, tap, channel, acquire());
      });
    }
  }

  __device__ __forceinline__ void load(unsigned address, const Columns& columns, int tap,
                                       int channel, Barrier& full) const {
    if (is_data_gradient && !b_is_n_major) tap = taps - 1 - tap;  // B comes from flip.cu
    constexpr int rows = (b_is_n_major ? row_channels : TILE_N) / CLUSTER_M;
    const int first_row = blockIdx.x % CLUSTER_M * rows;
    address += first_row * b_row_bytes;
    if constexpr (b_is_n_major) {
#pragma unroll
      for (int box = 0; box < b_tile_bytes / b_box_bytes; ++box) {
        const int column = columns.in_slab + box * (b_row_bytes / 2);
        load_box(address + box * b_box_bytes, {column, tap, channel + first_row, columns.slab},
                 full);
      }
    } else if constexpr (b_is_permuted) {
      const int k = tap * tiling.channels.sources + channel;
      load_box(address, {k, 0, 0, 0, (columns.in_slab + first_row) / Acc::quad_columns}, full);
    } else {
      load_box(address, {channel, tap, columns.in_slab + first_row, columns.slab}, full);
    }
  }

  template <int rank>
  __device__ __forceinline__ void load_box(unsigned address, const int (&at)[rank],
                                           Barrier& full) const {
    CLUSTER_M > 1 ? tma_load(address, map, at, full, (1 << CLUSTER_M) - 1)
                  : tma_load(address, map, at, full);
  }

  __device__ __forceinline__ void consumer_wait(gemm::PipelineState state) const {
    TF32X3 ? b_splitter.consumer_wait(state) : b_pipeline.consumer_wait(state);
  }

  __device__ __forceinline__ WeightTile tile(unsigned stage, const Tile&, const KTile&) const {
    return {stage};
  }
};

// B with DIAGONAL, which the consumers load once. Each tap has a stage, in which each of the slab's
// filters has one row of its square block: its weights, among zeros.
struct DiagonalLoader : gemm::Loader<DiagonalLoader> {
  static constexpr bool has_pipeline = false, is_known_resident = true;

  // These let a consumer make it as it makes a `WeightLoader`.
  const TensorMap& unused;
  const Tiling& tiling;

  static __device__ __forceinline__ void load(const Element* weights, const Tiling& tiling,
                                              const Columns& columns) {
    constexpr int width = DIAGONAL ? DIAGONAL : 8, vector = width < 8 ? width : 8;
    constexpr int row_vectors = diagonal_side / vector;
    weights += Index(columns.first) * taps * width;
    for (unsigned item = threadIdx.x; item < TILE_N * taps * row_vectors;
         item += 128 * tiling.consumers) {
      const unsigned column = item % row_vectors * vector, row = item / row_vectors;
      const unsigned tap = row % taps, filter = row / taps;
      const unsigned to = swizzled<b_row_bytes>(b_stage(tap) + filter * b_row_bytes + 2 * column);
      const bool exists =
          filter < columns.count && filter % diagonal_side / width == column / width;
      copy_async<vector, true>(gemm::shared_pointer<Element>(to),
                               weights + (exists ? row * width + column % width : 0), exists);
    }
    commit_copies();
    await_copies();
    fence_async_proxy();
  }

  __device__ __forceinline__ WeightTile tile(unsigned, const Tile& tile, const KTile& k) const {
    return {unsigned(tile.tap_index(k.tap))};
  }
};

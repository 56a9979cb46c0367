// The epilogue of weight_gradient.cu: from a consumer's registers to the weights, or to their
// partial sums. A warp takes its accumulators in squares of 16 by 16.
#pragma once

#include <autotune/gemm/reduce_scatter.cuh>

#include "weight_gradient_scheduler.cuh"

constexpr int block_squares = block_channels / 16, warp_squares = consumer_n / 16;
constexpr int consumer_warps = consumer_m / 16;  // The others only repeat their rows.

using Reduction = gemm::ClusterReduceScatter<CLUSTER, warp_squares>;
__shared__ Reduction reduction;

// Four neighbouring columns of a row. The first is the `column`-th of a group that has `columns`.
struct Place {
  int row, column, columns;
  unsigned offset;

  __device__ __forceinline__ bool has(int i) const { return unsigned(column + i) < columns; }
};

struct Writer {
  const Operands& operands;
  const Partials& partials;
  const Tile& tile;
  const Consumer& consumer;
  const Tiling& tiling = tile.tiling;
  const int warp = warp_index() % 4, cluster_warp = consumer.index * consumer_warps + warp;
  const int lane_channel = tile.lane_block.exists ? tile.lane_block.channel : 1 << 30;
  float* const own_partials = opaque(partials.values + size_t(blockIdx.z) * partials.outputs);
  const Place rows[2] = {row_start(0), row_start(1)};

  __device__ __forceinline__ int group_start(int row) const {
    return unsigned(row) / tiling.a.group * tiling.b.group.value;
  }

  __device__ __forceinline__ int column_pitch() const {
    return OUT_VECTOR > 1 ? 1 : tiling.b.weight_pitch;
  }

  // The thread's place in the upper or the lower half of a square at the slab's first column.
  __device__ __forceinline__ Place row_start(int half) const {
    const int row = tile.first_row(consumer.row) + warp * 16 + half * 8 + lane_index() / 4;
    const int column = threadIdx.x % 2 * 8 + (threadIdx.x & 2) * 2 - group_start(row);
    const int offset = tile.a_channel(row) * tiling.a.weight_pitch + tiling.first_tap_offset;
    return {row, column, row < tile.rows ? int(tiling.b.group.value) : 0,
            unsigned(offset + column * column_pitch())};
  }

  __device__ __forceinline__ Place locate(unsigned square, int half) const {
    const int lane = consumer.column * N_BLOCKS + square / block_squares;
    const unsigned column = __shfl_sync(~0u, lane_channel, lane) + square % block_squares * 16;
    const int tap = __shfl_sync(~0u, tile.lane_block.tap, lane);
    Place place = rows[half];
    place.column += column;
    place.offset += tap * tiling.tap_pitch + column * column_pitch();
    return place;
  }

  template <bool partial, int count>
  __device__ __forceinline__ void write(unsigned offset, const Vector<float, count>& sums) const {
    partial ? store(own_partials + offset, sums)
            : store(operands.out + offset, convert<Element>(sums));
  }

  // Neighbouring lanes trade pairs of accumulators, which lie 8 columns apart. Returns the sum of
  // the thread's results, which shows any NaN.
  template <bool partial>
  __device__ __forceinline__ float write_owned(const float (&acc)[consumer_n / 2]) const {
    const bool odd = threadIdx.x % 2;
    float checksum = 0;
    reduction.for_each_sum(acc, cluster_warp, [&](int square, const Vector<float, 8>& sums) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Vector<float, 4> row;
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const float left = sums[2 * half + i], right = sums[2 * half + i + 4];
          const float received = __shfl_xor_sync(~0u, odd ? left : right, 1);
          row[i] = odd ? received : left, row[i + 2] = odd ? right : received;
        }
        const Place place = locate(square, half);
#pragma unroll
        for (int i = 0; i < 4; i += OUT_VECTOR) {
          if (!place.has(i)) continue;  // What was never loaded may be a NaN.
          Vector<float, OUT_VECTOR> weights;
#pragma unroll
          for (int j = 0; j < OUT_VECTOR; ++j) checksum += weights[j] = row[i + j];
          write<partial>(place.offset + i * column_pitch(), weights);
        }
      }
    });
    return checksum;
  }

  // One weight's sum over the cluster's K-tiles, in plain multiply-adds.
  __device__ __forceinline__ float simt_dot(int row, int column, const NBlock& block) const {
    double sum = 0;
#pragma unroll 1
    for (unsigned first = blockIdx.z * CLUSTER; first < tile.k_tiles; first += tile.k_stride()) {
#pragma unroll 1
      for (unsigned k = 0; k < CLUSTER * TILE_K; ++k) {
        unsigned box[AXES];
        tile.locate_box(first + k / TILE_K, box);
        size_t a = 0, b = 0;
        bool inside = true;
        unsigned rest = k % TILE_K;
#pragma unroll
        for (int i = AXES - 1; i >= 0; --i) {
          const Axis& axis = tiling.axes[i];
          const unsigned in_a = (tile.first_box[i] + box[i]) * axis.box + rest % axis.box;
          const unsigned in_b = in_a * axis.stride + block.offsets[i];
          rest /= axis.box;
          inside &= in_a < axis.a_size && in_b < axis.b_size;
          a = a * axis.a_size + in_a, b = b * axis.b_size + in_b;
        }
        if (!inside) continue;
        sum += float(operands.a[a * tiling.a.pitch + tile.a_channel(row)]) *
               float(operands.b[b * tiling.b.pitch + tile.b_channel(column)]);
        if (sum != sum) return sum;  // A true NaN stays one.
      }
    }
    return sum;
  }

  // The zeros past the gradient's edge turn an infinite input into a NaN in taps that never meet
  // it. A thread that has a NaN therefore computes its weights again.
  __device__ __forceinline__ void recompute(bool has_nan) const {
#pragma unroll 1
    for (int square = Reduction::first_owned(cluster_warp); square < warp_squares;
         square += CLUSTER) {
      const NBlock block = tile.n_block(consumer.column, square / block_squares);
      const Place upper = locate(square, 0), lower = locate(square, 1);
#pragma unroll 1
      for (int item = 0; item < 8; ++item) {
        const Place place = item < 4 ? upper : lower;
        const int i = item % 4, column = group_start(place.row) + place.column + i;
        if (!has_nan || !place.has(i)) continue;
        const Vector<float, 1> sum = {simt_dot(place.row, column, block)};
        const unsigned offset = place.offset + i * column_pitch();
        gridDim.z > 1 ? write<true>(offset, sum) : write<false>(offset, sum);
      }
    }
  }
};

// It is a function of its own, so that none of its operands need registers beside the accumulators.
__device__ __noinline__ void recompute(const Operands& operands, const Partials& partials,
                                       const Tiling& tiling, bool has_nan) {
  Writer{operands, partials, Tile(tiling), Consumer{tiling}}.recompute(has_nan);
}

__device__ __forceinline__ void write_weights(const Writer& writer,
                                              const float (&acc)[consumer_n / 2]) {
  if (consumer_warps < 4 && writer.warp >= consumer_warps) return;
  reduction.scatter(acc, writer.cluster_warp);
  const float sum = gridDim.z > 1 ? writer.write_owned<true>(acc) : writer.write_owned<false>(acc);
  if (AXES > 1 && writer.tiling.makes_false_nans && __any_sync(~0u, sum != sum)) {
    recompute(writer.operands, writer.partials, writer.tiling, sum != sum);
  }
}

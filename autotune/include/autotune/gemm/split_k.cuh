// Split-K: several blocks divide one tile's K among them, and add their sums in a fixed order.
#pragma once

#include <autotune/block.cuh>
#include <autotune/cluster.cuh>
#include <autotune/divide.cuh>
#include <autotune/vector.cuh>

namespace autotune::gemm {

// Adds the vectors at one place in the shared memory of each of a cluster's `blocks`.
template <int blocks, int count>
__device__ __forceinline__ Vector<float, count> cluster_sum(const float* place) {
  auto total = load<count>(blocks > 1 ? in_block(0, place) : place);
#pragma unroll
  for (int rank = 1; rank < blocks; ++rank) add_to(total, load<count>(in_block(rank, place)));
  return total;
}

// A cluster along the grid's y, in which each block takes one stretch of K. If there are several,
// each block may have only one tile, and its consumers must end with `leave_cluster`.
template <int blocks>
struct ClusterSplitK {
  static constexpr int splits = blocks;

  static __device__ __forceinline__ int index() { return splits > 1 ? blockIdx.y : 0; }

  // The length of each block's stretch. What lies past the end of K must load as zeros.
  static __device__ __forceinline__ int share(int k_tiles) { return ceil_div(k_tiles, splits); }

  // The blocks take turns at a thread's vectors. Each reduces and writes its own.
  template <class Acc>
  static __device__ __forceinline__ bool owns(int row, int column) {
    return (row * Acc::columns + column) / Acc::quad_columns % splits == index();
  }

  // Every block stores its accumulators in its `buffer`, which has a float for each element of the
  // tile, a few to a place and thread by thread. It then adds up the vectors that it owns.
  template <class Acc>
  static __device__ __forceinline__ void reduce(Acc& acc, float* buffer) {
    constexpr int count = Acc::vector < 4 ? Acc::vector : 4;
    constexpr int row_places = Acc::columns / 4 / count, places = Acc::rows * row_places;
    if constexpr (splits == 1) return;
    buffer += (threadIdx.x / 32 * places * 32 + lane_index()) * count;
    const auto for_each_place = [&](auto visit) {
#pragma unroll
      for (int place = 0; place < places; ++place) {
        const int in_row = place % row_places * count;
        visit(buffer + place * 32 * count, place / row_places,
              in_row / Acc::vector * Acc::quad_columns, in_row % Acc::vector);
      }
    };
    for_each_place([&](float* place, int row, int column, int first) {
      Vector<float, count> partial;
#pragma unroll
      for (int i = 0; i < count; ++i) partial[i] = acc.at(row, column, first + i);
      store(place, partial);
    });
    sync_cluster();
    for_each_place([&](float* place, int row, int column, int first) {
      if (!owns<Acc>(row, column)) return;
      const auto total = cluster_sum<splits, count>(place);
#pragma unroll
      for (int i = 0; i < count; ++i) acc.at(row, column, first + i) = total[i];
    });
  }
};

using NoSplitK = ClusterSplitK<1>;

// Clusters along the grid's x, and any number of them along z, whose blocks take the K-tiles in
// turn. All of them then begin in what was prefetched. There must be a K-tile for each.
template <int cluster>
struct InterleavedSplitK {
  static __device__ __forceinline__ int first() { return blockIdx.z * cluster + blockIdx.x; }
  static __device__ __forceinline__ int stride() { return gridDim.z * cluster; }
};

}  // namespace autotune::gemm

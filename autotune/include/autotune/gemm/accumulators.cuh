// A consumer thread's accumulators, as the vectors in which it writes them.
//
// A thread has `rows` rows of the tile. In each it has one vector in every `quad_columns` columns.
// wgmma gives it pairs that lie 8 columns apart, and a quad of lanes transposes 16-bit pairs to
// make whole vectors of them. That is needless if B's columns were `permuted` as they were loaded,
// in the order of `column_of`.
#pragma once

#include <autotune/block.cuh>
#include <autotune/vector.cuh>

namespace autotune::gemm {

// Transposes 4 by 4 parts over a quad of lanes, in two exchanges. Each lane has four of them.
template <class Parts>
__device__ __forceinline__ Parts quad_transpose(Parts parts) {
  constexpr int part_words = sizeof(Parts) / 16;
  static_assert(sizeof(Parts) % 16 == 0, "a part must be whole words");
  unsigned words[4][part_words];
  memcpy(words, &parts, sizeof(parts));
#pragma unroll
  for (int bit = 1; bit <= 2; ++bit) {
    const bool upper = lane_index() & bit;
#pragma unroll
    for (int i = 0; i < 2 * part_words; ++i) {
      const int part = i / part_words * (3 - bit);
      unsigned &low = words[part][i % part_words], &high = words[part + bit][i % part_words];
      const unsigned received = __shfl_xor_sync(~0u, upper ? low : high, bit);
      low = upper ? received : low, high = upper ? high : received;
    }
  }
  memcpy(&parts, words, sizeof(parts));
  return parts;
}

// The consumers are the block's first warpgroups. Each has `m64_tiles` times 64 rows of the tile,
// from this one on.
template <int m64_tiles>
__device__ __forceinline__ int warpgroup_row() {
  return threadIdx.x / 128 * m64_tiles * 64;
}

template <class Output, int m64_tiles, int tile_n, bool permuted = false>
struct Accumulators {
  static constexpr int rows = 2 * m64_tiles, columns = tile_n;
  static constexpr int vector = sizeof(Output) == 2 ? 8 : permuted ? 4 : 2;
  static constexpr int quad_columns = 4 * vector;
  // The accumulators of a thread that belong to consecutive columns.
  static constexpr int run_length = permuted ? vector : 2;
  static constexpr bool transposes = run_length < vector;
  static_assert(tile_n % quad_columns == 0, "a row must be whole vectors");

  // The first row of the warpgroup in the tile, and of the warp in each 64 rows.
  const int first_row = warpgroup_row<m64_tiles>(), warp_row = threadIdx.x / 32 % 4 * 16;
  float values[m64_tiles][tile_n / 2];  // in the layout of wgmma.cuh

  // The i-th of the vector in one of the thread's rows, among the quad's columns from `column` on.
  __device__ __forceinline__ float& at(int row, int column, int i) {
    return values[row / 2][column / 2 + i / 2 * 4 + row % 2 * 2 + i % 2];
  }

  __device__ __forceinline__ void clear() {
#pragma unroll
    for (int i = 0; i < m64_tiles * tile_n / 2; ++i) values[i / (tile_n / 2)][i % (tile_n / 2)] = 0;
  }

  // The tile's row for one of the thread's.
  __device__ __forceinline__ int tile_row(int row) const {
    return first_row + row / 2 * 64 + warp_row + row % 2 * 8 + lane_index() / 4;
  }

  // Among a quad's columns, that of the thread's vector, and that of its i-th accumulator.
  static __device__ __forceinline__ int vector_column() { return lane_index() % 4 * vector; }
  static __device__ __forceinline__ int column_of(int i) {
    return i / run_length * 8 + lane_index() % 4 * run_length + i % run_length;
  }

  // Converts between the order of the accumulators and that of memory, in either direction.
  template <class Stored>
  static __device__ __forceinline__ Vector<Stored, vector> reordered(Vector<Stored, vector> items) {
    if constexpr (transposes) return quad_transpose(items);
    return items;
  }
};

}  // namespace autotune::gemm

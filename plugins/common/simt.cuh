// The mainloop in plain multiply-adds, straight from global memory.
//
// A `Gemm` has the sizes `m` and `n`, and the operands `a` and `b`, which are views as in
// <autotune/gemm/swizzled_loader.cuh>.
#pragma once

#include "split_k.cuh"

// Loads `vector` consecutive elements along K, from `k` on, for each of some rows of A or columns
// of B.
template <class Operand, class Coordinate, int vector, int count>
__device__ __forceinline__ void load_operand(const Operand& operand, const Coordinate (&mn)[count],
                                             Index k, Accumulator (&values)[vector][count]) {
  constexpr int width = Operand::k_major ? vector : 1;
#pragma unroll
  for (int r = 0; r < vector; r += width) {
    const Coordinate along_k = operand.along_k(k + r);
#pragma unroll
    for (int i = 0; i < count; ++i) {
      Vector<Element, width> read = {};
      if (operand.has(mn[i], along_k)) {
        read = load<width>(operand.data + Index(mn[i].offset + along_k.offset));
      }
#pragma unroll
      for (int w = 0; w < width; ++w) values[r + w][i] = read[w];
    }
  }
}

// Accumulates a thread's tile over `k_range`. Rows and columns past the GEMM's edge repeat its last
// one.
template <int vector, int unrolled, class Gemm, int rows, int columns>
__device__ __forceinline__ void simt_mainloop(const Gemm& gemm, Index row, Index column,
                                              Range k_range, Accumulator (&acc)[rows][columns]) {
  decltype(gemm.a.along_mn(0)) a[rows], b[columns];
#pragma unroll
  for (int i = 0; i < rows; ++i) a[i] = gemm.a.along_mn(min(row + i, gemm.m - 1));
#pragma unroll
  for (int j = 0; j < columns; ++j) {
    b[j] = gemm.b.along_mn(min(column + j, Index(gemm.n - 1)));
  }

  constexpr Index chunk = 256;  // adding in chunks keeps a long sum's rounding error small
#pragma unroll 1
  for (Index first = k_range.first; first < k_range.end; first += chunk) {
    Accumulator chunk_acc[rows][columns] = {};
    const Index end = min(first + chunk, k_range.end);
#pragma unroll unrolled
    for (Index k = first; k < end; k += vector) {
      Accumulator a_values[vector][rows], b_values[vector][columns];
      load_operand(gemm.a, a, k, a_values);
      load_operand(gemm.b, b, k, b_values);
#pragma unroll
      for (int r = 0; r < vector; ++r) {
#pragma unroll
        for (int i = 0; i < rows; ++i) {
#pragma unroll
          for (int j = 0; j < columns; ++j) chunk_acc[i][j] += a_values[r][i] * b_values[r][j];
        }
      }
    }
#pragma unroll
    for (int i = 0; i < rows; ++i) {
#pragma unroll
      for (int j = 0; j < columns; ++j) acc[i][j] += chunk_acc[i][j];
    }
  }
}

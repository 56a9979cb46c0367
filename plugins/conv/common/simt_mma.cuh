// A convolution in plain multiply-adds, straight from global memory.
#pragma once

#include "../../common/simt.cuh"
#include "gemm_view.cuh"

// One element of C. Kernels recompute with it where their method makes a false NaN.
__device__ __forceinline__ Accumulator simt_dot(const Gemm& gemm, Index row, Index column,
                                                Range k_range) {
  if constexpr (overhangs) {
    const Coordinate a = gemm.a.along_mn(row), b = gemm.b.along_mn(column);
    double sum = 0;
#pragma unroll 1
    for (Index k = k_range.first; k < k_range.end && sum == sum; ++k) {  // a true NaN stays one
      const Coordinate a_k = gemm.a.along_k(k), b_k = gemm.b.along_k(k);
      if (!gemm.a.has(a, a_k)) continue;
      sum += Accumulator(gemm.a.data[Index(a.offset + a_k.offset)]) *
             Accumulator(gemm.b.data[Index(b.offset + b_k.offset)]);
    }
    return sum;
  } else {
    Accumulator acc[1][1] = {};
    simt_mainloop<1, 1>(gemm, row, column, k_range, acc);
    return acc[0][0];
  }
}

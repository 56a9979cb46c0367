// A warp's tile of accumulators on `mma.sync`, at the precision that the problem asks for.
#pragma once

#include <autotune/gemm/warp_mma.cuh>

#include "geometry.cuh"

constexpr int mma_k = gemm::mma_k_of<Element>;

// 3xTF32 turns an infinite input into a NaN, so a result that is not finite must be recomputed.
// So must a NaN where taps overhang.
__device__ __forceinline__ bool needs_recompute(float accumulator) {
  return TF32X3 ? !(fabsf(accumulator) < infinity()) : overhangs && accumulator != accumulator;
}

template <int rows, int columns>
using WarpTile = gemm::WarpMma<Element, TF32X3, rows, columns>;

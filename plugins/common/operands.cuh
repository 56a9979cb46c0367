// The types and the operands of a product with an epilogue. product.py supplies the macros.
#pragma once

#include <autotune/block.cuh>
#include <autotune/copy.cuh>
#include <autotune/divide.cuh>
#include <autotune/epilogue/columns.cuh>
#include <autotune/numeric.cuh>
#include <autotune/opaque.cuh>
#include <autotune/overlap.cuh>
#include <autotune/slice.cuh>
#include <autotune/vector.cuh>

#include "broadcast.cuh"

using namespace autotune;

using Element = DTYPE;
using Accumulator = Wide<Element>;
// An element offset is unsigned: one that points into a convolution's padding wraps round, and
// adding a tap's offset brings it back.
using Index = INDEX;

struct Operands {
  const Element *a, *b;
  const Element* bias;
#if BROADCAST_RESIDUAL
  Broadcast<const Element> residual;
#else
  SliceIf<const Element, SLICED_RESIDUAL> residual;
#endif
  SliceIf<Element, SLICED_OUT> out;
#if BATCH_NORM
  NormTensors<NORM_DTYPE> norm;
#endif
#if LEAKY
  Accumulator negative_slope;
#else
  static constexpr Accumulator negative_slope = 0;
#endif
};

// Prefetches the start of A and B into the L2, then waits for the previous kernel to finish.
// The loop of `prefetch_head` would take the blocks' addressing off the uniform registers.
template <class Shape>
__device__ __forceinline__ void await_operands(const Operands& operands, const Shape& shape) {
  constexpr unsigned max_blocks = 128;  // so few blocks all run in the first wave
  const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  if (block < max_blocks && threadIdx.x == 0) {
    const unsigned blocks = max(min(gridDim.x * gridDim.y * gridDim.z, max_blocks), 1u);
    const auto prefetch_part = [&](const Element* operand, unsigned bytes) {
      const unsigned part = (bytes / blocks + 128) / 128 * 128, first = min(block * part, bytes);
      prefetch(reinterpret_cast<const char*>(operand) + first, min(part, bytes - first));
    };
    prefetch_part(operands.a, shape.a_prefetch_bytes);
    prefetch_part(operands.b, shape.b_prefetch_bytes);
  }
  await_previous_kernel();
}

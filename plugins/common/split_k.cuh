// Split-K: blocks along z each take a part of K, and split_k_reduce.cu adds their accumulators.
#pragma once

#include "epilogue.cuh"

struct Range {
  Index first, end;
};

// The workspace in which each block of a K-split leaves its accumulators.
struct Partials {
  Accumulator* values;  // [gridDim.z, outputs]
  Index outputs;
};

// This block's part of K, which starts at a multiple of `unit`.
template <bool split, int unit>
__device__ __forceinline__ Range split_k_range(Index k) {
  if (!split) return {0, k};
  const Index length = ((k + unit - 1) / unit + gridDim.z - 1) / gridDim.z * unit;
  const Index first = min(blockIdx.z * length, k);
  return {first, min(first + length, k)};
}

// Stores `partial` accumulators in the workspace, and sends complete ones through the epilogue.
template <bool partial, int count>
__device__ __forceinline__ void write_result(const Operands& operands, const Partials& partials,
                                             Index offset, int channel,
                                             const Vector<Accumulator, count>& acc) {
  if (partial) {
    store(partials.values + size_t(blockIdx.z) * partials.outputs + offset, acc);
  } else {
    write_output(operands, acc, {channel, offset});
  }
}

// The epilogue: `activation(batch_norm(accumulator + bias) + residual)`, rounded once to the
// output's dtype. The last two steps may change places. epilogue.py supplies the macros.
#pragma once

#include <autotune/epilogue/elements.cuh>

#include "operands.cuh"

// The bias and the batch norm, as one step.
__device__ __forceinline__ auto affine_of(const Operands& operands) {
  auto bias = step_if<BIAS>(Bias(operands.bias));
#if BATCH_NORM
  return BatchNorm<NORM_DTYPE, NORM_WEIGHT, NORM_BIAS, decltype(bias)>(operands.norm, bias);
#else
  return bias;
#endif
}

// The same, for the channels of a persistent block.
template <int channels>
__device__ __forceinline__ auto affine_table(const Operands& operands, int first, int end) {
  return ColumnTable<decltype(affine_of(operands)), channels>(affine_of(operands), first, end);
}

__device__ __forceinline__ auto residual_of(const Operands& operands) {
  return step_if<RESIDUAL>(Residual(operands.residual));
}

// A kernel may have loaded the operands of the first two steps ahead of time, and may stage `out`.
template <class Affine, class AddResidual, class Target>
__device__ __forceinline__ auto epilogue_of(const Operands& operands, const Affine& affine,
                                            const AddResidual& residual, const Target& out) {
  constexpr auto activation = ActivationKind::ACTIVATION;
#if RESIDUAL_LAST
  return Epilogue(affine, Activate<activation, Element>{operands.negative_slope}, residual,
                  Store(out));
#else
  return Epilogue(affine, residual,
                  Store<Element, activation, Target>(out, operands.negative_slope));
#endif
}

template <class Affine, class AddResidual>
__device__ __forceinline__ auto epilogue_of(const Operands& operands, const Affine& affine,
                                            const AddResidual& residual) {
  return epilogue_of(operands, affine, residual, operands.out);
}

// Runs the epilogue on the accumulators of consecutive channels.
template <int count, class Affine>
__device__ __forceinline__ void write_output(const Operands& operands, const Affine& affine,
                                             Vector<Accumulator, count> acc,
                                             const RowPlace<Index>& place) {
  epilogue_of(operands, affine, residual_of(operands))(acc, place);
}

template <int count>
__device__ __forceinline__ void write_output(const Operands& operands,
                                             const Vector<Accumulator, count>& acc,
                                             const RowPlace<Index>& place) {
  write_output(operands, affine_of(operands), acc, place);
}

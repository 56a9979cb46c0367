// The epilogue: `activation(accumulator + bias + residual)`, rounded once to the output's dtype.
#pragma once

#include "geometry.cuh"

enum class Activation { none, relu, relu6, silu, gelu };

// The activation's comparisons are written so that a NaN stays a NaN.
__device__ __forceinline__ Accumulator activate(Accumulator x) {
  constexpr Activation activation = Activation::ACTIVATION;
  if constexpr (activation == Activation::relu) return x < 0 ? 0 : x;
  if constexpr (activation == Activation::relu6) return x < 0 ? 0 : x > 6 ? 6 : x;
  if constexpr (activation == Activation::silu) return x / (1 + exp(-x));
  if constexpr (activation == Activation::gelu) {
    return Accumulator(0.5) * x * (1 + erf(x * Accumulator(0.70710678118654752440)));
  }
  return x;
}

template <int count>
__device__ __forceinline__ void add_to(Vector<Accumulator, count>& acc,
                                       const Vector<Accumulator, count>& more) {
#pragma unroll
  for (int i = 0; i < count; ++i) acc[i] += more[i];
}

// The outputs for accumulators that already include the bias and the residual.
template <int count>
__device__ __forceinline__ Vector<Element, count> activate_and_round(
    Vector<Accumulator, count> acc) {
#pragma unroll
  for (int i = 0; i < count; ++i) acc[i] = activate(acc[i]);
  return convert<Element>(acc);
}

// Writes vectors of `count` outputs that all start at the same channel.
template <int count>
struct Epilogue {
  Element* out;
  const Element* residual;
  Vector<Accumulator, count> bias;

  __device__ __forceinline__ Epilogue(const Operands& operands, int channel)
      : out(operands.out), residual(operands.residual), bias() {
    if (BIAS) bias = convert<Accumulator>(load<count>(operands.bias + channel));
  }

  // A copy whose offsets count from `offset`, so that constant offsets cost no arithmetic.
  __device__ __forceinline__ Epilogue moved(Index offset) const {
    Epilogue later = *this;
    later.out += offset;
    if (RESIDUAL) later.residual += offset;
    return later;
  }

  __device__ __forceinline__ void write(Index offset, Vector<Accumulator, count> acc,
                                        bool wanted = true) const {
    if (BIAS) add_to(acc, bias);
    if (RESIDUAL && wanted) add_to(acc, convert<Accumulator>(load<count>(residual + offset)));
    const auto rounded = activate_and_round(acc);
    if (wanted) store(out + offset, rounded);
  }
};

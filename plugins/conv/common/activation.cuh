// The epilogue's ACTIVATION.
#pragma once

#include <autotune/approximate.cuh>

#include "geometry.cuh"

enum class Activation { none, relu, relu6, silu, gelu, hardswish, leaky_relu, mish, sigmoid };

// The approximations below are off by a few bits of a float, which a 16-bit output does not keep.
constexpr bool approximates = sizeof(Element) == 2;

__device__ __forceinline__ Accumulator exponential(Accumulator x) {
  if constexpr (approximates) return approximate_exp(x);
  return exp(x);
}

__device__ __forceinline__ Accumulator quotient(Accumulator dividend, Accumulator divisor) {
  if constexpr (approximates) return dividend * approximate_reciprocal(divisor);
  return dividend / divisor;
}

__device__ __forceinline__ Accumulator normal_cdf(Accumulator x) {
  if constexpr (approximates) {
    // The polynomial is a minimax fit to the tail's logarithm. It leaves GELU within a fifth of
    // the spacing of float16, in a third of the instructions that `erf` takes.
    const float t = fabsf(x);
    const float cubic = ((-3.28548290e-4f * t + 5.92291888e-3f) * t - 4.86498325e-2f) * t;
    const float tail = approximate_exp2(((cubic - 0.463346065f) * t - 1.14976355f) * t - 1);
    return x < 0 ? tail : 1 - tail;
  }
  return (1 + erf(x * Accumulator(0.70710678118654752440))) / 2;
}

// The activation's comparisons are written so that a NaN stays a NaN.
__device__ __forceinline__ Accumulator activate(Accumulator x, Accumulator negative_slope) {
  constexpr Activation activation = Activation::ACTIVATION;
  if constexpr (activation == Activation::relu) return x < 0 ? 0 : x;
  if constexpr (activation == Activation::relu6) return x < 0 ? 0 : x > 6 ? 6 : x;
  if constexpr (activation == Activation::leaky_relu) return x < 0 ? x * negative_slope : x;
  if constexpr (activation == Activation::sigmoid) return quotient(1, 1 + exponential(-x));
  if constexpr (activation == Activation::silu) return quotient(x, 1 + exponential(-x));
  if constexpr (activation == Activation::gelu) return x * normal_cdf(x);
  if constexpr (activation == Activation::hardswish) {
    if constexpr (approximates) return x * __saturatef(x * (1.f / 6) + 0.5f);
    return x * (x < -3 ? 0 : x > 3 ? 1 : (x + 3) * Accumulator(1.0 / 6));
  }
  if constexpr (activation == Activation::mish) {
    // With n = e^x (e^x + 2), tanh(softplus(x)) is n / (n + 2). From x = 20 on it rounds to 1.
    const Accumulator power = exponential(x), n = power * (power + 2);
    return x > 20 ? x : x * quotient(n, n + 2);
  }
  return x;
}

// The ACTIVATION and its derivative. At a kink and at NaN, both do as PyTorch does.
#pragma once

#include <autotune/approximate.cuh>

#include "elements.cuh"

namespace activation {

enum Kind { none, relu, relu6, leaky_relu, hardswish, sigmoid, silu, gelu, mish };
constexpr Kind kind = ACTIVATION;

// Whether the gradient is either passed on whole or dropped, so that no rounding changes it.
constexpr bool only_selects = kind == none || kind == relu || kind == relu6;

// A 16-bit result does not keep the bits that the approximations lose.
constexpr bool is_fast = sizeof(Element) == 2;
__device__ __forceinline__ Real power_of_e(Real z) { return is_fast ? approximate_exp(z) : exp(z); }
__device__ __forceinline__ Real inverse(Real z) {
  return is_fast ? approximate_reciprocal(z) : 1 / z;
}

__device__ __forceinline__ Real logistic(Real z) { return inverse(1 + power_of_e(-z)); }

__device__ __forceinline__ Real normal_cdf(Real z) {
  if constexpr (!is_fast) return (1 + erf(z * Real(0.70710678118654752440))) / 2;
  // The polynomial fits the tail's logarithm. The float32 gradients of the weight and the bias sum
  // the result's absolute error, so the fit minimises that: it is at most 7e-7.
  const float t = fabsf(z);
  const float cubic = ((-4.90916660e-4f * t + 7.25496467e-3f) * t - 5.23376726e-2f) * t;
  const float tail = approximate_exp2(((cubic - 0.459384084f) * t - 1.15106976f) * t - 1);
  return z < 0 ? tail : 1 - tail;
}

// tanh(softplus(z)), which rounds to 1 long before the square of e^z overflows.
__device__ __forceinline__ Real tanh_softplus(Real z) {
  const Real power = power_of_e(fmin(z, Real(20))), excess = power * (power + 2);
  return excess * inverse(excess + 2);
}

// The smooth activations, except the sigmoid, are z times this factor.
__device__ __forceinline__ Real gate(Real z) {
  if constexpr (kind == hardswish)
    return fmin(fmax(fma(z, 1 / Real(6), Real(0.5)), Real(0)), Real(1));
  if constexpr (kind == gelu) return normal_cdf(z);
  return kind == mish ? tanh_softplus(z) : logistic(z);
}

__device__ __forceinline__ Real gate_derivative(Real z) {
  if constexpr (kind == gelu) return power_of_e(-z * z / 2) * Real(0.39894228040143267794);
  const Real value = gate(z);
  return kind == mish ? (1 - value * value) * logistic(z) : value * (1 - value);
}

// Whether a piecewise linear activation has a slope of one at z. This is the bit in a mask.
__device__ __forceinline__ bool passes(Real z) {
  if constexpr (kind == leaky_relu) return z > 0;
  return !(z <= 0 || (kind == relu6 && z >= 6));
}

__device__ __forceinline__ Real forward(Real z, Real negative_slope) {
  if constexpr (kind == none) return z;
  if constexpr (kind == leaky_relu) return passes(z) ? z : z * negative_slope;
  if constexpr (only_selects) return z <= 0 ? 0 : passes(z) ? z : 6;
  return kind == sigmoid ? gate(z) : z * gate(z);
}

__device__ __forceinline__ Real masked(Real grad, bool passed, Real negative_slope) {
  return passed ? grad : kind == leaky_relu ? grad * negative_slope : 0;
}

// The gradient of z, from that of the activation's output.
__device__ __forceinline__ Real backward(Real grad, Real z, Real negative_slope) {
  if constexpr (kind == none) return grad;
  if constexpr (only_selects || kind == leaky_relu) return masked(grad, passes(z), negative_slope);
  if constexpr (kind == hardswish) {
    return z <= -3 ? 0 : z < 3 ? grad * fma(z, 1 / Real(3), Real(0.5)) : grad;
  }
  // Where mish's gate has rounded to 1, its derivative is only rounding, which z must not magnify.
  const Real factor = kind == mish ? fmin(z, Real(20)) : z;
  return grad * (kind == sigmoid ? gate_derivative(z) : fma(factor, gate_derivative(z), gate(z)));
}

}  // namespace activation

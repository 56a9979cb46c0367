// The activations and their derivatives. At a kink and at NaN, all do as PyTorch does.
#pragma once

#include <autotune/approximate.cuh>
#include <autotune/numeric.cuh>

namespace autotune {

enum class ActivationKind {
  none,
  relu,
  relu6,
  leaky_relu,
  hardswish,
  hardsigmoid,
  sigmoid,
  silu,
  gelu,
  gelu_tanh,
  mish
};

// An activation whose result will be rounded to `Stored`. Only leaky ReLU reads `negative_slope`.
template <ActivationKind kind, class Stored>
struct Activation {
  using Real = Wide<Stored>;
  using Kind = ActivationKind;

  // Whether the gradient is either passed on whole or dropped, so that no rounding changes it.
  static constexpr bool only_selects =
      kind == Kind::none || kind == Kind::relu || kind == Kind::relu6;

  static __device__ __forceinline__ Real forward(Real z, Real negative_slope) {
    if constexpr (kind == Kind::none) return z;
    if constexpr (kind == Kind::leaky_relu) return passes(z) ? z : z * negative_slope;
    if constexpr (only_selects) return z <= 0 ? 0 : passes(z) ? z : 6;
    if constexpr (kind == Kind::gelu) return z * normal_cdf<Fit::ulps>(z);
    if constexpr (kind == Kind::hardsigmoid) return z == z ? gate(z) : z;
    return kind == Kind::sigmoid ? gate(z) : z * gate(z);
  }

  // The gradient of z, from that of the activation's output.
  static __device__ __forceinline__ Real backward(Real grad, Real z, Real negative_slope) {
    if constexpr (kind == Kind::none) return grad;
    if constexpr (only_selects || kind == Kind::leaky_relu) {
      return masked(grad, passes(z), negative_slope);
    }
    if constexpr (kind == Kind::hardswish) {
      return z <= -3 ? 0 : z < 3 ? grad * fma(z, 1 / Real(3), Real(0.5)) : grad;
    }
    if constexpr (kind == Kind::hardsigmoid) return z > -3 && z < 3 ? grad / 6 : 0;
    // Where mish's gate has rounded to 1, its derivative is only rounding, which z must not
    // magnify.
    const Real factor = kind == Kind::mish ? fmin(z, Real(20)) : z;
    return grad *
           (kind == Kind::sigmoid ? gate_derivative(z) : fma(factor, gate_derivative(z), gate(z)));
  }

  // Whether a piecewise linear activation has a slope of one at z. This is the bit in a mask.
  static __device__ __forceinline__ bool passes(Real z) {
    if constexpr (kind == Kind::leaky_relu) return z > 0;
    return !(z <= 0 || (kind == Kind::relu6 && z >= 6));
  }

  static __device__ __forceinline__ Real masked(Real grad, bool passed, Real negative_slope) {
    return passed ? grad : kind == Kind::leaky_relu ? grad * negative_slope : 0;
  }

 private:
  // A 16-bit result does not keep the bits that the approximations lose.
  static constexpr bool is_fast = sizeof(Stored) == 2;

  static __device__ __forceinline__ Real power_of_e(Real z) {
    return is_fast ? approximate_exp(z) : exp(z);
  }
  static __device__ __forceinline__ Real inverse(Real z) {
    return is_fast ? approximate_reciprocal(z) : 1 / z;
  }
  static __device__ __forceinline__ Real logistic(Real z) { return inverse(1 + power_of_e(-z)); }

  // What a polynomial minimises. One fit leaves GELU within 0.2 ULP of float16. The other is off
  // by at most 7e-7, for gradients, whose float32 sums add up the absolute error.
  enum class Fit { ulps, absolute };

  // The polynomial fits the tail's logarithm, in a third of the instructions that `erf` takes.
  template <Fit fit>
  static __device__ __forceinline__ Real normal_cdf(Real z) {
    if constexpr (!is_fast) return (1 + erf(z * Real(0.70710678118654752440))) / 2;
    constexpr float fits[2][5] = {
        {-3.28548290e-4f, 5.92291888e-3f, -4.86498325e-2f, -0.463346065f, -1.14976355f},
        {-4.90916660e-4f, 7.25496467e-3f, -5.23376726e-2f, -0.459384084f, -1.15106976f}};
    const float t = fabsf(z), *c = fits[int(fit)];
    const float high = ((c[0] * t + c[1]) * t + c[2]) * t;
    const float tail = approximate_exp2(((high + c[3]) * t + c[4]) * t - 1);
    return z < 0 ? tail : 1 - tail;
  }

  // tanh(softplus(z)), which rounds to 1 long before the square of e^z overflows.
  static __device__ __forceinline__ Real tanh_softplus(Real z) {
    const Real power = power_of_e(fmin(z, Real(20))), excess = power * (power + 2);
    return excess * inverse(excess + 2);
  }

  // GELU's tanh form is z times the logistic of z (linear + cubic z z), as tanh is 2 logistic - 1.
  static constexpr Real linear = 1.59576912160573071176, cubic = 0.044715 * 1.59576912160573071176;

  // The smooth activations, except the sigmoids, are z times this factor.
  static __device__ __forceinline__ Real gate(Real z) {
    if constexpr (kind == Kind::hardswish || kind == Kind::hardsigmoid) {
      return fmin(fmax(fma(z, 1 / Real(6), Real(0.5)), Real(0)), Real(1));
    }
    if constexpr (kind == Kind::gelu) return normal_cdf<Fit::absolute>(z);
    if constexpr (kind == Kind::gelu_tanh) return logistic(z * fma(z * z, cubic, linear));
    return kind == Kind::mish ? tanh_softplus(z) : logistic(z);
  }

  static __device__ __forceinline__ Real gate_derivative(Real z) {
    if constexpr (kind == Kind::gelu) return power_of_e(-z * z / 2) * Real(0.39894228040143267794);
    const Real value = gate(z);
    if constexpr (kind == Kind::gelu_tanh)
      return value * (1 - value) * fma(z * z, 3 * cubic, linear);
    return kind == Kind::mish ? (1 - value * value) * logistic(z) : value * (1 - value);
  }
};

}  // namespace autotune

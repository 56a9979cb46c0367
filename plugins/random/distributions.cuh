// Each distribution turns the four words of one counter into `per_counter` values.
//
// These mappings are a permanent format (docs/random.md). Every rounding is spelled out, so that no
// config can differ from another by how the compiler fused its arithmetic.
#pragma once

#include <autotune/numeric.cuh>

#include "philox.cuh"

using Element = ELEMENT;
using Real = autotune::Wide<Element>;

constexpr bool is_double = sizeof(Element) == 8;

#ifdef __CUDA_ARCH__
__device__ __forceinline__ float multiply(float a, float b) { return __fmul_rn(a, b); }
__device__ __forceinline__ double multiply(double a, double b) { return __dmul_rn(a, b); }

// Each of these is one instruction. The library's add more, for subnormals that cannot occur here.
#define APPROXIMATE(name, instruction)                             \
  __device__ __forceinline__ float name(float x) {                 \
    asm(instruction ".approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x)); \
    return x;                                                      \
  }
APPROXIMATE(fast_log2, "lg2")
APPROXIMATE(fast_sqrt, "sqrt")
APPROXIMATE(fast_cos, "cos")
APPROXIMATE(fast_sin, "sin")
#else
inline Real multiply(Real a, Real b) { return a * b; }
inline float fast_log2(float x) { return log2f(x); }
inline float fast_sqrt(float x) { return sqrtf(x); }
inline float fast_cos(float x) { return cosf(x); }
inline float fast_sin(float x) { return sinf(x); }
#endif

__device__ __forceinline__ Count word_pair(const Words& words, int pair) {
  return Count(words[2 * pair + 1]) << 32 | words[2 * pair];
}

struct Bits {
  static constexpr int per_counter = 4;

  __device__ __forceinline__ void operator()(const Words& words, Element* values) const {
#pragma unroll
    for (int i = 0; i < per_counter; ++i) values[i] = words[i];
  }
};

struct Bernoulli {
  static constexpr int per_counter = 4;
  Count threshold;  // up to 2^32

  __device__ __forceinline__ void operator()(const Words& words, Element* values) const {
    const Element zero(0.f), one(1.f), otherwise = threshold >> 32 ? one : zero;
#pragma unroll
    for (int i = 0; i < per_counter; ++i) {
      values[i] = words[i] < unsigned(threshold) ? one : otherwise;
    }
  }
};

struct Uniform {
  static constexpr int per_counter = is_double ? 2 : 4;
  Real low, span;
  Real least, greatest;  // exact as Elements, so rounding cannot carry a value past them

  __device__ __forceinline__ void operator()(const Words& words, Element* values) const {
#pragma unroll
    for (int i = 0; i < per_counter; ++i) {
      const Real unit = is_double ? Real(word_pair(words, i) >> 11) * Real(0x1p-53)
                                  : Real(words[i]) * Real(0x1p-32);
      values[i] = Element(fmin(fmax(multiply(unit, span) + low, least), greatest));
    }
  }
};

// Box-Muller. The angle's bits are read as signed, because sines are best between -pi and pi.
struct Normal {
  static constexpr int per_counter = is_double ? 2 : 4;
  static constexpr double turn = 6.283185307179586, ln2 = 0.6931471805599453;
  Real loc, scale;

  __device__ __forceinline__ void operator()(const Words& words, Element* values) const {
    if constexpr (is_double) {
      const double unit = fma(double(word_pair(words, 0) >> 12), 0x1p-52, 0x1p-53);
      const double radius = sqrt(-2 * log(unit));
      const double angle = double((long long)word_pair(words, 1) >> 12) * (turn * 0x1p-52);
      values[0] = fma(radius * cos(angle), double(scale), double(loc));
      values[1] = fma(radius * sin(angle), double(scale), double(loc));
    } else {
#pragma unroll
      for (int i = 0; i < per_counter; i += 2) {
        const float radius = fast_sqrt(squared_radius(words[i]));
        const float angle = float(int(words[i + 1])) * float(turn * 0x1p-32);
        values[i] = Element(fmaf(radius * fast_cos(angle), scale, loc));
        values[i + 1] = Element(fmaf(radius * fast_sin(angle), scale, loc));
      }
    }
  }

  // -2 ln u. Near 1 a float cannot hold u well enough, so there it is a series in 1 - u.
  __device__ __forceinline__ static float squared_radius(unsigned word) {
    const float unit = fmaf(float(word), 0x1p-32f, 0x1p-33f);
    const float rest = fmaf(float(~word), 0x1p-32f, 0x1p-33f);
    return rest < 0x1p-9f ? fmaf(rest, rest, 2 * rest) : fast_log2(unit) * float(-2 * ln2);
  }
};

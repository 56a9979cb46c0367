// Math functions and bit intrinsics.
#pragma once

#define AUTOTUNE_UNARY(name)                \
  extern "C" float name##f(float) noexcept; \
  extern "C" double name(double) noexcept;  \
  inline float name(float x) { return name##f(x); }
#define AUTOTUNE_BINARY(name)                      \
  extern "C" float name##f(float, float) noexcept; \
  extern "C" double name(double, double) noexcept; \
  inline float name(float x, float y) { return name##f(x, y); }

// clang-format off
AUTOTUNE_UNARY(fabs) AUTOTUNE_UNARY(sqrt) AUTOTUNE_UNARY(exp) AUTOTUNE_UNARY(exp2)
AUTOTUNE_UNARY(log) AUTOTUNE_UNARY(log2) AUTOTUNE_UNARY(sin) AUTOTUNE_UNARY(cos)
AUTOTUNE_UNARY(tanh) AUTOTUNE_UNARY(erf) AUTOTUNE_UNARY(floor) AUTOTUNE_UNARY(ceil)
AUTOTUNE_BINARY(fmin) AUTOTUNE_BINARY(fmax) AUTOTUNE_BINARY(pow)
// clang-format on
#undef AUTOTUNE_UNARY
#undef AUTOTUNE_BINARY

                extern "C" float fmaf(float, float, float) noexcept;
extern "C" double fma(double, double, double) noexcept;

template <class Left, class Right>
constexpr auto min(Left a, Right b) {
  return b < a || a != a ? b : a;
}
template <class Left, class Right>
constexpr auto max(Left a, Right b) {
  return b > a || a != a ? b : a;
}

inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

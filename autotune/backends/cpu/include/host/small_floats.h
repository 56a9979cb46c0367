// What cuda_fp16.h and cuda_bf16.h share. Arithmetic is done in a wider type and rounded once.
#pragma once

namespace autotune::host {

// The float that rounds to any narrower type as `x` itself does: if inexact, the odd neighbour.
inline float rounded_to_odd(double x) {
  const float nearest = x;
  if (nearest == x || x != x) return nearest;
  return __uint_as_float((__float_as_uint(nearest) - (fabs(double(nearest)) > fabs(x))) | 1);
}

// `Raw` is a struct of the bits `x`, with `encode` and `decode` between them and a float.
template <class Raw>
struct Small {
  unsigned short bits;

  Small() = default;
  Small(Raw raw) : bits(raw.x) {}
  Small(float x) : bits(Raw::encode(x)) {}
  template <class Number, class = decltype(double(Number() * 1))>
  Small(Number x) : Small(rounded_to_odd(x)) {}
  operator float() const { return Raw::decode(bits); }
  operator Raw() const { return {bits}; }
};

template <class Raw>
struct alignas(4) Pair {
  Small<Raw> x, y;

  Pair() = default;
  constexpr Pair(Small<Raw> x, Small<Raw> y) : x(x), y(y) {}
};

}  // namespace autotune::host

// clang-format off
#define AUTOTUNE_ONE autotune::host::Small<Raw>
#define AUTOTUNE_TWO autotune::host::Pair<Raw>

// A function of one value, and its twin for both values of a pair.
#define AUTOTUNE_UNARY(one, two, value)                                                          \
  template <class Raw> AUTOTUNE_ONE one(AUTOTUNE_ONE in) { const float a = in; return value; }   \
  template <class Raw> AUTOTUNE_TWO two(AUTOTUNE_TWO a) { return {one(a.x), one(a.y)}; }
#define AUTOTUNE_BINARY(one, two, Result, value)                                                 \
  template <class Raw> Result one(AUTOTUNE_ONE left, AUTOTUNE_ONE right) {                       \
    const float a = left, b = right;                                                             \
    return value;                                                                                \
  }                                                                                              \
  template <class Raw> AUTOTUNE_TWO two(AUTOTUNE_TWO a, AUTOTUNE_TWO b) {                        \
    return {one(a.x, b.x), one(a.y, b.y)};                                                       \
  }
#define AUTOTUNE_ARITHMETIC(sign, one, two)                                                      \
  AUTOTUNE_BINARY(one, two, AUTOTUNE_ONE, a sign b)                                              \
  AUTOTUNE_BINARY(operator sign, operator sign, AUTOTUNE_ONE, a sign b)                          \
  template <class Raw, class Other>                                                              \
  AUTOTUNE_ONE& operator sign##=(AUTOTUNE_ONE& a, Other b) { return a = a sign AUTOTUNE_ONE(b); } \
  template <class Raw>                                                                           \
  AUTOTUNE_TWO& operator sign##=(AUTOTUNE_TWO& a, AUTOTUNE_TWO b) { return a = a sign b; }
#define AUTOTUNE_COMPARISON(sign, name)                                                          \
  AUTOTUNE_BINARY(__h##name, __h##name##2, bool, a == a && b == b && a sign b)                   \
  template <class Raw> bool __hb##name##2(AUTOTUNE_TWO a, AUTOTUNE_TWO b) {                      \
    return __h##name(a.x, b.x) && __h##name(a.y, b.y);                                           \
  }
#define AUTOTUNE_MATH(name) AUTOTUNE_UNARY(h##name, h2##name, name##f(a))

AUTOTUNE_ARITHMETIC(+, __hadd, __hadd2) AUTOTUNE_ARITHMETIC(-, __hsub, __hsub2)
AUTOTUNE_ARITHMETIC(*, __hmul, __hmul2) AUTOTUNE_ARITHMETIC(/, __hdiv, __h2div)
AUTOTUNE_BINARY(__hadd_rn, __hadd2_rn, AUTOTUNE_ONE, a + b)
AUTOTUNE_BINARY(__hsub_rn, __hsub2_rn, AUTOTUNE_ONE, a - b)
AUTOTUNE_BINARY(__hmul_rn, __hmul2_rn, AUTOTUNE_ONE, a * b)
AUTOTUNE_BINARY(__hmin, __hmin2, AUTOTUNE_ONE, fminf(a, b))
AUTOTUNE_BINARY(__hmax, __hmax2, AUTOTUNE_ONE, fmaxf(a, b))
AUTOTUNE_BINARY(__hmin_nan, __hmin2_nan, AUTOTUNE_ONE, a < b || a != a ? a : b)
AUTOTUNE_BINARY(__hmax_nan, __hmax2_nan, AUTOTUNE_ONE, a > b || a != a ? a : b)
AUTOTUNE_COMPARISON(==, eq) AUTOTUNE_COMPARISON(!=, ne) AUTOTUNE_COMPARISON(<, lt)
AUTOTUNE_COMPARISON(<=, le) AUTOTUNE_COMPARISON(>, gt) AUTOTUNE_COMPARISON(>=, ge)
AUTOTUNE_UNARY(operator-, operator-, -a) AUTOTUNE_UNARY(__hneg, __hneg2, -a)
AUTOTUNE_UNARY(__habs, __habs2, fabsf(a)) AUTOTUNE_UNARY(hrcp, h2rcp, 1 / a)
AUTOTUNE_MATH(sqrt) AUTOTUNE_MATH(rsqrt) AUTOTUNE_MATH(sin) AUTOTUNE_MATH(cos) AUTOTUNE_MATH(tanh)
AUTOTUNE_MATH(exp) AUTOTUNE_MATH(exp2) AUTOTUNE_MATH(exp10)
AUTOTUNE_MATH(log) AUTOTUNE_MATH(log2) AUTOTUNE_MATH(log10)
AUTOTUNE_MATH(floor) AUTOTUNE_MATH(ceil) AUTOTUNE_MATH(trunc) AUTOTUNE_MATH(rint)

template <class Raw> AUTOTUNE_ONE __hfma(AUTOTUNE_ONE a, AUTOTUNE_ONE b, AUTOTUNE_ONE c) {
  return double(float(a)) * float(b) + float(c);
}
template <class Raw> AUTOTUNE_TWO __hfma2(AUTOTUNE_TWO a, AUTOTUNE_TWO b, AUTOTUNE_TWO c) {
  return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};
}
template <class Raw> bool __hisnan(AUTOTUNE_ONE a) { return isnan(float(a)); }
template <class Raw> int __hisinf(AUTOTUNE_ONE a) { return __builtin_isinf_sign(float(a)); }
template <class Raw> float __low2float(AUTOTUNE_TWO a) { return a.x; }
template <class Raw> float __high2float(AUTOTUNE_TWO a) { return a.y; }
template <class Raw> AUTOTUNE_TWO __lowhigh2highlow(AUTOTUNE_TWO a) { return {a.y, a.x}; }

#undef AUTOTUNE_ONE
#undef AUTOTUNE_TWO
#undef AUTOTUNE_UNARY
#undef AUTOTUNE_BINARY
#undef AUTOTUNE_ARITHMETIC
#undef AUTOTUNE_COMPARISON
#undef AUTOTUNE_MATH

// The conversions, whose names spell out the type.
#define AUTOTUNE_SMALL_FLOAT(name, One, Two, Raw)                                        \
  inline One __float2##name(float a) { return a; }                                       \
  inline One __float2##name##_rn(float a) { return a; }                                  \
  inline One __double2##name(double a) { return a; }                                     \
  inline One __int2##name##_rn(int a) { return a; }                                      \
  inline One __uint2##name##_rn(unsigned a) { return a; }                                \
  inline float __##name##2float(One a) { return a; }                                     \
  inline int __##name##2int_rn(One a) { return __float2int_rn(float(a)); }               \
  inline int __##name##2int_rz(One a) { return __float2int_rz(float(a)); }               \
  inline One __ushort_as_##name(unsigned short a) { return Raw{a}; }                     \
  inline One __short_as_##name(short a) { return __ushort_as_##name(a); }                \
  inline unsigned short __##name##_as_ushort(One a) { return a.bits; }                   \
  inline short __##name##_as_short(One a) { return a.bits; }                             \
  inline Two make_##name##2(One a, One b) { return {a, b}; }                             \
  inline Two __halves2##name##2(One a, One b) { return {a, b}; }                         \
  inline Two __##name##2##name##2(One a) { return {a, a}; }                              \
  inline Two __float2##name##2_rn(float a) { return {a, a}; }                            \
  inline Two __floats2##name##2_rn(float a, float b) { return {a, b}; }                  \
  inline Two __float22##name##2_rn(float2 a) { return {a.x, a.y}; }                      \
  inline float2 __##name##22float2(Two a) { return {a.x, a.y}; }                         \
  inline One __low2##name(Two a) { return a.x; }                                         \
  inline One __high2##name(Two a) { return a.y; }                                        \
  inline Two __low2##name##2(Two a) { return {a.x, a.x}; }                               \
  inline Two __high2##name##2(Two a) { return {a.y, a.y}; }                              \
  inline Two __lows2##name##2(Two a, Two b) { return {a.x, b.x}; }                       \
  inline Two __highs2##name##2(Two a, Two b) { return {a.y, b.y}; }
// clang-format on

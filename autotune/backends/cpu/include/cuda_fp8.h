// The 8-bit floats E4M3 and E5M2: one, two or four at a time, and their conversions.
#pragma once

#include "cuda_bf16.h"

using __nv_fp8_storage_t = unsigned char;
using __nv_fp8x2_storage_t = unsigned short;
using __nv_fp8x4_storage_t = unsigned;
enum __nv_saturation_t { __NV_NOSAT, __NV_SATFINITE };
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };

// Rounds to the nearest, with ties to even. E4M3 has no infinity, and overflows to NaN.
inline __nv_fp8_storage_t __nv_cvt_double_to_fp8(double x, __nv_saturation_t saturation,
                                                 __nv_fp8_interpretation_t format) {
  if (x != x) return 0x7f;
  const int fraction = format == __NV_E4M3 ? 3 : 2, least = format == __NV_E4M3 ? -6 : -14;
  const int largest = format == __NV_E4M3 ? 0x7e : 0x7b;
  const double magnitude = __builtin_fmin(__builtin_fabs(x), 0x1p20);
  const int exponent = __builtin_ilogb(__builtin_fmax(magnitude, __builtin_ldexp(1, least)));
  const int steps = __builtin_rint(__builtin_ldexp(magnitude, fraction - exponent));
  const int bits = ((exponent - least) << fraction) + steps;
  return (__builtin_signbit(x) ? 0x80 : 0) | min(bits, largest + (saturation == __NV_NOSAT));
}
inline __nv_fp8_storage_t __nv_cvt_float_to_fp8(float x, __nv_saturation_t saturation,
                                                __nv_fp8_interpretation_t format) {
  return __nv_cvt_double_to_fp8(x, saturation, format);
}

// E5M2 is the upper byte of a half. E4M3, moved to a half's fields, is 256 times too small.
inline __half_raw __nv_cvt_fp8_to_halfraw(__nv_fp8_storage_t x, __nv_fp8_interpretation_t format) {
  if (format == __NV_E5M2) return {static_cast<unsigned short>(x << 8)};
  if ((x & 0x7f) == 0x7f) return {0x7fff};
  return {__half_raw::encode(256 * __half_raw::decode((x & 0x80) << 8 | (x & 0x7f) << 7))};
}

// clang-format off
#define AUTOTUNE_FP8(name, format)                                                                \
  struct __nv_fp8_##name {                                                                        \
    __nv_fp8_storage_t __x;                                                                       \
    __nv_fp8_##name() = default;                                                                  \
    template <class Number, class = decltype(Number() * 1.f)>                                     \
    explicit __nv_fp8_##name(Number x) : __x(__nv_cvt_double_to_fp8(x, __NV_SATFINITE, format)) {} \
    explicit operator float() const { return __half(__nv_cvt_fp8_to_halfraw(__x, format)); }      \
    explicit operator double() const { return float(*this); }                                     \
    explicit operator __half() const { return float(*this); }                                     \
    explicit operator __nv_bfloat16() const { return float(*this); }                              \
  };                                                                                              \
  AUTOTUNE_FP8_VECTOR(__nv_fp8x2_##name, __nv_fp8_##name, 2)                                      \
  AUTOTUNE_FP8_VECTOR(__nv_fp8x4_##name, __nv_fp8_##name, 4)

#define AUTOTUNE_FP8_VECTOR(Name, One, lanes)                                                     \
  struct Name {                                                                                   \
    __nv_fp8x##lanes##_storage_t __x;                                                             \
    Name() = default;                                                                             \
    explicit Name(float##lanes x) {                                                               \
      for (int i = 0; i < lanes; ++i) reinterpret_cast<One*>(&__x)[i] = One((&x.x)[i]);           \
    }                                                                                             \
    explicit operator float##lanes() const {                                                      \
      float##lanes x;                                                                             \
      for (int i = 0; i < lanes; ++i) (&x.x)[i] = float(reinterpret_cast<const One*>(&__x)[i]);   \
      return x;                                                                                   \
    }                                                                                             \
  };
// clang-format on

AUTOTUNE_FP8(e4m3, __NV_E4M3)
AUTOTUNE_FP8(e5m2, __NV_E5M2)
#undef AUTOTUNE_FP8
#undef AUTOTUNE_FP8_VECTOR

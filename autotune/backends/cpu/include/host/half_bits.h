// IEEE half precision, in software because not every host compiler has a type for it.
#pragma once

namespace autotune::host {

inline float half_bits_to_float(unsigned short bits) {
  const unsigned sign = unsigned(bits & 0x8000) << 16, magnitude = unsigned(bits & 0x7fff) << 13;
  const bool finite = (bits & 0x7c00) != 0x7c00;
  const unsigned rescaled = __float_as_uint(__uint_as_float(magnitude) * 0x1p112f);
  return __uint_as_float(sign | (finite ? rescaled : magnitude | 0x7f800000));
}

inline unsigned short float_to_half_bits(float value) {
  const unsigned sign = __float_as_uint(value) >> 16 & 0x8000;
  const float magnitude = fabsf(value);
  if (value != value) return 0x7fff;
  if (magnitude >= 65520.f) return sign | 0x7c00;
  // The spacing of floats at one half is that of subnormal halves, so this sum does the rounding.
  if (magnitude < 0x1p-14f) return sign | (__float_as_uint(magnitude + .5f) & 0x7ff);
  const unsigned word = __float_as_uint(magnitude * 0x1p-112f);
  return sign | (word + 0xfff + (word >> 13 & 1)) >> 13;
}

}  // namespace autotune::host

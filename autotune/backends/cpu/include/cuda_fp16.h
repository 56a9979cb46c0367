#pragma once

#include "host/small_floats.h"

struct __half_raw {
  unsigned short x;

  static unsigned short encode(float a) { return autotune::host::float_to_half_bits(a); }
  static float decode(unsigned short a) { return autotune::host::half_bits_to_float(a); }
};

AUTOTUNE_SMALL_FLOAT(half, __half, __half2, __half_raw)
using half = __half;
using half2 = __half2;

#define CUDART_ZERO_FP16 __ushort_as_half(0)
#define CUDART_ONE_FP16 __ushort_as_half(0x3c00)
#define CUDART_INF_FP16 __ushort_as_half(0x7c00)
#define CUDART_NAN_FP16 __ushort_as_half(0x7fff)

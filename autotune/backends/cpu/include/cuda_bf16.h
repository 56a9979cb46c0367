#pragma once

#include "cuda_fp16.h"

struct __nv_bfloat16_raw {
  unsigned short x;

  static unsigned short encode(float a) {
    const unsigned word = __float_as_uint(a), to_nearest_even = 0x7fff + (word >> 16 & 1);
    return a != a ? 0x7fff : (word + to_nearest_even) >> 16;
  }
  static float decode(unsigned short a) { return __uint_as_float(unsigned(a) << 16); }
};

AUTOTUNE_SMALL_FLOAT(bfloat16, __nv_bfloat16, __nv_bfloat162, __nv_bfloat16_raw)
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;

#define CUDART_ZERO_BF16 __ushort_as_bfloat16(0)
#define CUDART_ONE_BF16 __ushort_as_bfloat16(0x3f80)
#define CUDART_INF_BF16 __ushort_as_bfloat16(0x7f80)
#define CUDART_NAN_BF16 __ushort_as_bfloat16(0x7fff)

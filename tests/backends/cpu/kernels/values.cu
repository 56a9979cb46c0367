// Thread i evaluates expressions.h on a[i] and b[i], which the test writes.
#include <assert.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <math_constants.h>
#include <stdio.h>

#include <cfloat>
#include <climits>
#include <cmath>
#include <cstdint>
#include <cuda/std/limits>

__constant__ float table[] = {1, 2, 3};

extern "C" __global__ void values(const float2* pairs, double* y) {
  const float a = pairs[threadIdx.x].x, b = pairs[threadIdx.x].y;
  const std::uint32_t word = __float_as_uint(a);
  const half ha = __float2half(a), hb = __float2half_rn(b);
  const half2 h2 = __floats2half2_rn(a, b);
  const __nv_bfloat16 ba = __float2bfloat16(a), bb = __float2bfloat16(b);
  const __nv_bfloat162 b2 = __float22bfloat162_rn(make_float2(a, b));
  assert(b > 0);
  if (a > 1) printf("%f is out of range\n", a);
  const double seen[] = {
#include "expressions.h"
  };
  memcpy(y + threadIdx.x * sizeof seen / sizeof(double), seen, sizeof seen);
}

// Cheap functions of a float, for results that are stored in 16 bits and so drop what these miss.
#pragma once

namespace autotune {

// Unlike `__expf` and `__fdividef`, these two spend no instructions on subnormal floats.
__device__ __forceinline__ float approximate_exp2(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return exp2f(x);
#endif
}

__device__ __forceinline__ float approximate_reciprocal(float x) {
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return 1 / x;
#endif
}

__device__ __forceinline__ float approximate_exp(float x) {
  return approximate_exp2(x * 1.44269504f);
}

}  // namespace autotune

// 16-bit floats that convert to and from float, and the accumulator type of each dtype.
// They stand in for cuda_fp16.h and cuda_bf16.h, which take longer to compile than most kernels.
#pragma once

namespace autotune {

struct float16 {
  unsigned short bits;

  float16() = default;
#ifdef __CUDA_ARCH__
  __device__ float16(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
  __device__ operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
#else
  float16(float value) : bits(host::float_to_half_bits(value)) {}
  operator float() const { return host::half_bits_to_float(bits); }
#endif
};

struct bfloat16 {
  unsigned short bits;

  bfloat16() = default;
  __device__ bfloat16(float value) {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const unsigned word = __float_as_uint(value);
    const unsigned to_nearest_even = 0x7fff + (word >> 16 & 1);
    bits = value != value ? 0x7fff : (word + to_nearest_even) >> 16;
#endif
  }
  __device__ operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};

template <class Stored>
struct Widen {
  using type = float;
};
template <>
struct Widen<double> {
  using type = double;
};

// The type in which arithmetic on a stored type is done.
template <class Stored>
using Wide = typename Widen<Stored>::type;

__device__ __forceinline__ float infinity() { return __uint_as_float(0x7f800000); }

}  // namespace autotune

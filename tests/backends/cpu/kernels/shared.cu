// Each block reverses its 64 values, once through each way to declare shared memory.
#include "detail/tile.cuh"

extern __shared__ float outside[];
__shared__ float static_outside[64];

extern "C" __global__ void __launch_bounds__(64) shared(const float* __restrict__ x, float* y) {
  // clang-format off
  extern volatile __shared__
      float inside[];
  // clang-format on
  extern __shared__ float rows[][8];
  __shared__ alignas(16) float tile[8][8], spare[64];
  static __shared__ float4 wide[16];
  const int i = threadIdx.y * 8 + threadIdx.x, mirror = 63 - i;
  outside[i] = static_outside[i] = spare[i] = tile[i / 8][i % 8] = x[blockIdx.x * 64 + i];
  reinterpret_cast<float*>(wide)[i] = spare[i];
  __syncthreads();
  const float seen[] = {
      outside[mirror],
      reinterpret_cast<float*>(detail::bytes)[mirror],
      shared_as<float>()[mirror],
      inside[mirror],
      rows[mirror / 8][mirror % 8],
      static_outside[mirror],
      tile[mirror / 8][mirror % 8],
      reinterpret_cast<float*>(wide)[mirror],
      "}__shared__"[1] == '_' ? spare[mirror] : 0,
  };
  memcpy(y + (blockIdx.x * 64 + i) * 9, seen, sizeof seen);
}

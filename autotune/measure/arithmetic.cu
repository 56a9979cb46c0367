// Kernels that do nothing but multiply, to find a device's arithmetic ceilings.
// Each keeps CHAINS independent sums of TYPE going for `rounds` rounds.
#include <autotune/mma.cuh>
#if WARPGROUPS
#include <autotune/wgmma.cuh>
#endif

// The bits vary, because arithmetic on constant ones draws less power and can run faster. Each half
// of the word is a small number in every format.
__device__ __forceinline__ unsigned noise(unsigned index) {
  return (threadIdx.x * 64 + index + 1) * 0x9e3779b1 & 0x83ff83ff | 0x38003800;
}

// A round is one multiply-add for each chain and thread.
template <class Real>
__device__ __forceinline__ void multiply_add(float* out, int rounds) {
  Real sums[CHAINS];
  const Real scale = 1 - __uint_as_float(noise(0) & 0x7fffffff), shift = __uint_as_float(noise(1));
#pragma unroll
  for (int chain = 0; chain < CHAINS; ++chain) sums[chain] = chain;
#pragma unroll 8
  for (int round = 0; round < rounds; ++round) {
#pragma unroll
    for (int chain = 0; chain < CHAINS; ++chain) sums[chain] = sums[chain] * scale + shift;
  }
  Real total = 0;
#pragma unroll
  for (int chain = 0; chain < CHAINS; ++chain) total += sums[chain];
  out[blockIdx.x * blockDim.x + threadIdx.x] = total;
}

// A round is one `mma.sync` for each chain and warp.
template <class Input>
__device__ __forceinline__ void multiply_matrices(float* out, int rounds) {
  constexpr int rows = 4, columns = CHAINS / rows;
  autotune::FragmentA lefts[rows];
  autotune::FragmentB rights[columns];
  autotune::FragmentC sums[rows][columns] = {};
#pragma unroll
  for (int word = 0; word < 4 * rows; ++word) lefts[word / 4][word % 4] = noise(word);
#pragma unroll
  for (int word = 0; word < 2 * columns; ++word) rights[word / 2][word % 2] = noise(32 + word);
  for (int round = 0; round < rounds; ++round) autotune::mma<Input>(sums, lefts, rights);
  float total = 0;
#pragma unroll
  for (int chain = 0; chain < CHAINS; ++chain) total += sums[chain / columns][chain % columns][0];
  out[blockIdx.x * blockDim.x + threadIdx.x] = total;
}

#if WARPGROUPS
// The same work as one `wgmma` for each warpgroup, which Hopper needs to reach its full rate.
template <class Input>
__device__ __forceinline__ void multiply_in_warpgroups(float* out, int rounds) {
  using namespace autotune;
  constexpr int row_words = 32, steps = 4, words = (64 + 8 * CHAINS) * row_words;
  __shared__ alignas(1024) unsigned factors[words];
  for (int word = threadIdx.x; word < words; word += blockDim.x) factors[word] = noise(word);
  fence_async_proxy();
  __syncthreads();
  const auto left = matrix_descriptor<4 * row_words>(__cvta_generic_to_shared(factors));
  const auto right = left + 64 * row_words / 4;
  float sums[4 * CHAINS] = {};
  fence_registers(sums);
  for (int round = 0; round < rounds; round += steps) {
    warpgroup_arrive();
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      wgmma<Input>(sums, left + 2 * step, right + 2 * step);
    }
    warpgroup_commit();
    warpgroup_wait<1>();
  }
  warpgroup_wait<0>();
  fence_registers(sums);
  out[blockIdx.x * blockDim.x + threadIdx.x] = sums[0];
}
#endif

extern "C" __global__ void arithmetic_peak(float* out, int rounds) {
#if WARPGROUPS
  multiply_in_warpgroups<TYPE>(out, rounds);
#elif TENSOR_CORES
  multiply_matrices<TYPE>(out, rounds);
#else
  multiply_add<TYPE>(out, rounds);
#endif
}

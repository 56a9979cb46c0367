// Kernels that do nothing but read or write, to find a device's memory ceilings.
// Each thread moves DEPTH 16-byte words, a block's width apart.
#include <autotune/overlap.cuh>

__device__ __forceinline__ size_t word_index(int step) {
  return (size_t(blockIdx.x) * DEPTH + step) * blockDim.x + threadIdx.x;
}

extern "C" __global__ void read_peak(uint4* words) {
  autotune::await_previous_kernel();
  unsigned sum = 0;
#pragma unroll
  for (int step = 0; step < DEPTH; ++step) {
    const uint4 word = words[word_index(step)];
    sum += word.x ^ word.y ^ word.z ^ word.w;
  }
  // The compiler cannot tell that this is all but never true, so it keeps the loads.
  if (sum == 0x9e3779b9) words[0].x = sum;
}

extern "C" __global__ void write_peak(uint4* words) {
  autotune::await_previous_kernel();
#pragma unroll
  for (int step = 0; step < DEPTH; ++step) {
    // The bits vary, because writing constant ones draws less power and can run faster.
    const unsigned bits = unsigned(word_index(step)) * 0x9e3779b1;
    words[word_index(step)] = make_uint4(bits, bits * 3, bits * 5, bits * 7);
  }
}

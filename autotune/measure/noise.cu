// Fills a buffer with uniform noise. Each element is a hash of the seed and its index (SplitMix64).
//
// TYPE   the element type
// CHUNK  the consecutive elements that a thread takes at a time
#include <autotune/numeric.cuh>

using Count = unsigned long long;

__device__ double unit_interval(Count seed, Count index) {
  Count bits = seed + (index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return double((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

extern "C" __global__ void noise(TYPE* target, Count count, Count seed, double low, double width) {
  const Count first = (Count(blockIdx.x) * blockDim.x + threadIdx.x) * CHUNK;
  for (Count start = first; start < count; start += Count(gridDim.x) * blockDim.x * CHUNK) {
    for (Count i = start; i < start + CHUNK && i < count; ++i) {
      target[i] = autotune::Wide<TYPE>(low + width * unit_interval(seed, i));
    }
  }
}

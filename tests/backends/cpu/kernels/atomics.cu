// Every thread of the grid updates the same few words.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

template <int step>
__global__ void atomics(int* ints, double* total, float* sum, __half* small) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  atomicAdd(ints, step);
  atomicMax(ints + 1, i);
  atomicMin(ints + 2, -i);
  atomicOr(ints + 3, 1 << i % 20);
  atomicInc(reinterpret_cast<unsigned*>(ints + 4), 6);
  for (int seen = 0, old; (old = atomicCAS(ints + 5, seen, seen + 2)) != seen;) seen = old;
  if (i % 3 == 0) {  // one atomic for all the lanes that are here
    const unsigned here = __activemask();
    if (threadIdx.x % warpSize == __ffs(here) - 1) atomicAdd_system(ints + 6, __popc(here));
  }
  atomicAdd(total, i);
  atomicAdd(sum, .5f);
  atomicAdd(small, __float2half(1));
}

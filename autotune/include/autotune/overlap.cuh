// Programmatic dependent launch, for kernels launched with `Launch(..., overlap=True)`.
#pragma once

namespace autotune {

// Lets the next kernel start, once a thread of each block has called this or the block has ended.
__device__ __forceinline__ void launch_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Waits until all earlier work on the stream is visible, and by default lets the next kernel start
// its own wait. Call it before the first access to global memory. Do not read inputs through
// `__restrict__` pointers or `__ldg`: the compiler may move such loads above the wait.
__device__ __forceinline__ void await_previous_kernel(bool launches_next = true) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  if (launches_next) launch_next_kernel();
}

// Asks for the whole 16-byte words of a range to be brought into the L2, on sm_90 and later. Every
// write goes through the L2, so this is safe even before `await_previous_kernel`.
__device__ __forceinline__ void prefetch(const void* start, unsigned bytes) {
#if __CUDA_ARCH__ >= 900
  const size_t first = (size_t(start) + 15) / 16 * 16, end = (size_t(start) + bytes) / 16 * 16;
  if (first < end) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(first),
                 "r"(unsigned(end - first)));
  }
#endif
}

// Has the blocks `prefetch` the first `count` elements, a `slice` each in turn, which keeps memory
// busy while the previous kernel drains.
template <class Element>
__device__ __forceinline__ void prefetch_head(const Element* input, unsigned count,
                                              unsigned slice = 2048) {
  if (threadIdx.x | threadIdx.y | threadIdx.z) return;
  const size_t block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const size_t blocks = size_t(gridDim.x) * gridDim.y * gridDim.z;
#pragma unroll 1
  for (size_t first = block * slice; first < count; first += blocks * slice) {
    prefetch(input + first, min(slice, count - unsigned(first)) * sizeof(Element));
  }
}

}  // namespace autotune

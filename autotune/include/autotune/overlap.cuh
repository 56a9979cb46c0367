// Programmatic dependent launch, for kernels launched with `Launch(..., overlap=True)`.
#pragma once

namespace autotune {

// Waits until all earlier work on the stream is visible, and lets the next kernel start its own
// wait. Call it before the first access to global memory. Do not read inputs through `__restrict__`
// pointers or `__ldg`: the compiler may move such loads above the wait.
__device__ __forceinline__ void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Asks the L2 for the first `count` elements, which is safe before the wait and keeps memory busy
// while the previous kernel drains. The address and the size must be multiples of 16 bytes.
template <class Element>
__device__ __forceinline__ void prefetch_head(const Element* input, unsigned count) {
#if __CUDA_ARCH__ >= 900
  constexpr unsigned slice = 2048;
  if (threadIdx.x == 0 && blockIdx.x < (count + slice - 1) / slice) {
    const unsigned first = blockIdx.x * slice;
    const unsigned bytes = min(slice, count - first) * sizeof(Element);
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(input + first), "r"(bytes));
  }
#endif
}

}  // namespace autotune

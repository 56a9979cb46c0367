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

}  // namespace autotune

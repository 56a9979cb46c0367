// Copies from global to shared memory that run beside the thread (`cp.async`). Before sm_80, and on
// the host, each copy is done at once.
#pragma once

#include <autotune/vector.cuh>

namespace autotune {

// Starts to copy `count` elements, at most 16 bytes, or to write zeros if they are not `wanted`.
// Both addresses must be aligned to the whole copy. One of 16 bytes skips the L1 unless `cached`.
template <int count, bool cached = false, class Element>
__device__ __forceinline__ void copy_async(Element* to, const Element* from, bool wanted = true) {
#if __CUDA_ARCH__ >= 800
  constexpr int bytes = count * sizeof(Element);
  const unsigned address = __cvta_generic_to_shared(to);
  if constexpr (bytes == 16 && !cached) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from),
                 "r"(wanted ? bytes : 0)
                 : "memory");
    return;
  } else if constexpr (bytes >= 4) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(from),
                 "n"(bytes), "r"(wanted ? bytes : 0)
                 : "memory");
    return;
  }
#endif
  store(to, wanted ? load<count>(from) : Vector<Element, count>{});
}

// Closes the thread's current group of copies.
__device__ __forceinline__ void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all but the thread's newest `pending` groups. Other threads' copies need a barrier too.
template <int pending = 0>
__device__ __forceinline__ void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
#endif
}

}  // namespace autotune

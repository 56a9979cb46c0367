// Copies from global to shared memory that run beside the thread (`cp.async`). Before sm_80, and on
// the host, each copy is done at once.
#pragma once

#include <autotune/vector.cuh>

namespace autotune {

// Starts to copy `count` elements, at most 16 bytes, or to write zeros if they are not `wanted`.
// Both addresses must be aligned to the whole copy.
template <int count, class Element>
__device__ __forceinline__ void copy_async(Element* to, const Element* from, bool wanted = true) {
#if __CUDA_ARCH__ >= 800
  constexpr int bytes = count * sizeof(Element);
  const unsigned address = __cvta_generic_to_shared(to);
  if constexpr (bytes == 16) {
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

}  // namespace autotune

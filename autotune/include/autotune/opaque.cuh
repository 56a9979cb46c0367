// A barrier to the optimiser, for address arithmetic.
#pragma once

namespace autotune {

// Hides from the compiler how `value` was computed. A constant that is added later then becomes a
// load's immediate offset, where the compiler would otherwise fold it in and repeat the arithmetic.
template <class Integer>
__device__ __forceinline__ Integer opaque(Integer value) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(Integer) == 4) asm volatile("" : "+r"(value));
  if constexpr (sizeof(Integer) == 8) asm volatile("" : "+l"(value));
#endif
  return value;
}

}  // namespace autotune

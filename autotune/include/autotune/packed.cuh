// A vector that stays in whole registers until an element is asked for.
//
// The compiler takes a `Vector` of narrow elements apart wherever its load is conditional, or its
// use is in a later round of a loop. That costs an instruction an element, and waits for the load.
#pragma once

#include <autotune/vector.cuh>

namespace autotune {

template <class Element, int count>
struct Packed {
  static constexpr int bytes = sizeof(Element) * count;
  using Unit = typename Word<(bytes < 16 ? bytes : 16)>::type;
  static_assert(sizeof(Unit) == bytes, "a packed vector has 1, 2, 4, 8 or 16 bytes");

  Unit bits;

  // `address` must be aligned to the vector's size.
  __device__ __forceinline__ static Packed load(const Element* address) {
    return {*reinterpret_cast<const Unit*>(address)};
  }

  __device__ __forceinline__ static Packed filled(Element value) {
    Vector<Element, count> vector;
#pragma unroll
    for (int i = 0; i < count; ++i) vector[i] = value;
    return load(vector.items);
  }

  __device__ __forceinline__ Element operator[](int i) const {
    return reinterpret_cast<const Element*>(&bits)[i];
  }
};

}  // namespace autotune

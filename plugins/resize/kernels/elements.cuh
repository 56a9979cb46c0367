// How elements are loaded and stored.
//
// SOURCE, DESTINATION  the stored types
// INDEX   an unsigned type that can count the source's elements, and the threads
// VECTOR  the elements of a row that a thread has
// GROUP   the elements in one load
#pragma once

#include <autotune/divide.cuh>
#include <autotune/overlap.cuh>
#include <autotune/packed.cuh>

#include "axis.cuh"

using Source = SOURCE;
using Destination = DESTINATION;
using Index = INDEX;
using Group = Packed<Source, GROUP>;

constexpr int groups = VECTOR / GROUP;

__device__ __forceinline__ void prefetch_line(const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

// A float from here on has an integer in its low bits. Adding it is quicker than converting.
constexpr float integer_floats = 1 << 23;

template <class Element, int count>
__device__ __forceinline__ Real widened(const Packed<Element, count>& group, int i) {
  if constexpr (sizeof(Element) == 1) {
    const auto words =
        reinterpret_cast<const typename Word<(count < 4 ? count : 4)>::type*>(&group);
    const unsigned bits =
        __byte_perm(words[i / 4], __float_as_uint(integer_floats), 0x7440 | i % 4);
    return __uint_as_float(bits) - integer_floats;
  } else {
    return Real(group[i]);
  }
}

template <class Value>
__device__ __forceinline__ Destination stored(Value value) {
  if constexpr (sizeof(Destination) == 1 && sizeof(Value) > 1) {
    return __float_as_uint(fminf(fmaxf(value, 0), 255) + integer_floats);
  } else {
    return Destination(value);
  }
}

// Consecutive elements that move in as few memory instructions as their size allows.
#pragma once

namespace autotune {

template <class Element, int count>
struct alignas(sizeof(Element) * count < 16 ? sizeof(Element) * count : 16) Vector {
  Element items[count];

  __device__ __forceinline__ Element& operator[](int i) { return items[i]; }
  __device__ __forceinline__ const Element& operator[](int i) const { return items[i]; }
};

// Copying through whole words stops the compiler from splitting a vector into its elements.
// clang-format off
template <int bytes> struct Word { using type = uint4; };
template <> struct Word<8> { using type = uint2; };
template <> struct Word<4> { using type = unsigned; };
template <> struct Word<2> { using type = unsigned short; };
template <> struct Word<1> { using type = unsigned char; };
// clang-format on

template <class Value>
__device__ __forceinline__ void copy_words(Value* to, const Value* from) {
  using Unit = typename Word<alignof(Value)>::type;
#pragma unroll
  for (int i = 0; i < sizeof(Value) / sizeof(Unit); ++i) {
    reinterpret_cast<Unit*>(to)[i] = reinterpret_cast<const Unit*>(from)[i];
  }
}

// `address` must be aligned to the vector's size, or to 16 bytes if that is less.
template <int count, class Element>
__device__ __forceinline__ Vector<Element, count> load(const Element* address) {
  Vector<Element, count> vector;
  copy_words(&vector, reinterpret_cast<const Vector<Element, count>*>(address));
  return vector;
}

template <int count, class Element>
__device__ __forceinline__ void store(Element* address, const Vector<Element, count>& vector) {
  copy_words(reinterpret_cast<Vector<Element, count>*>(address), &vector);
}

template <class To, class From, int count>
__device__ __forceinline__ Vector<To, count> convert(const Vector<From, count>& from) {
  Vector<To, count> to;
#pragma unroll
  for (int i = 0; i < count; ++i) to[i] = To(from[i]);
  return to;
}

template <class Element, int count>
__device__ __forceinline__ void add_to(Vector<Element, count>& total,
                                       const Vector<Element, count>& more) {
#pragma unroll
  for (int i = 0; i < count; ++i) total[i] += more[i];
}

}  // namespace autotune

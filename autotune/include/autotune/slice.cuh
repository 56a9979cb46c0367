// A slice of a tensor's last axis, for kernels that work out offsets as if it were dense.
#pragma once

#include <autotune/divide.cuh>

namespace autotune {

// Filled in by `Tensor.argument(name)`.
template <class T>
struct Slice {
  T* data;
  Divisor columns;
  unsigned gap;  // the elements from the end of one row to the start of the next
};

template <class T, bool is_sliced>
struct ChooseTarget {
  using type = T*;
};
template <class T>
struct ChooseTarget<T, true> {
  using type = Slice<T>;
};

// A dense tensor stays a plain pointer, and costs nothing.
template <class T, bool is_sliced>
using SliceIf = typename ChooseTarget<T, is_sliced>::type;

// The element that a dense tensor would have at `origin + offset`. The rest of its row follows it.
template <class T, class Index>
__device__ __forceinline__ T* element_at(T* dense, Index origin, Index offset = 0) {
  return dense + origin + offset;
}

template <class T, class Index>
__device__ __forceinline__ T* element_at(const Slice<T>& slice, Index origin, Index offset = 0) {
  const Index dense = origin + offset;
  return slice.data + (dense + dense / slice.columns * slice.gap);
}

}  // namespace autotune

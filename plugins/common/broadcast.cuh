// A tensor that has one row for each sample, for kernels that work out offsets as if it had a row
// for each pixel. A diffusion model adds its time step's embedding in this way.
#pragma once

#include <autotune/divide.cuh>

template <class T>
struct Broadcast {
  T* data;
  autotune::Divisor columns, pixels;
  unsigned pitch;  // the elements from one sample's row to the next
};

template <class T, class Index>
__device__ __forceinline__ T* element_at(const Broadcast<T>& rows, Index origin, Index offset = 0) {
  Index pixel = origin + offset;
  const int column = take_coordinate(pixel, rows.columns);
  return rows.data + (pixel / rows.pixels * rows.pitch + column);
}

// The forward pass and the data gradient as one thing: a stencil over a source image, which is `x`
// or `grad`. stencil.py supplies FOOTPRINTS.
//
// Along an axis, the result's pixels are `step * phases + remainder`. The forward pass has one
// phase. A data gradient has one for each remainder by the stride, and only some taps reach each.
// A tap reads the source at `step * stride - padding + offset`, so no product is spent on a zero.
#pragma once

#include "../../common/geometry.cuh"

constexpr bool is_data_gradient = pass == Pass::data_gradient;

// What one step along an axis reads of the source, over all of its phases.
struct Footprint {
  int phases, stride, padding, extent;
};

__host__ __device__ constexpr Footprint footprint(int axis) {
  constexpr Footprint footprints[] = FOOTPRINTS;
  return footprints[axis];
}

// The taps of one phase along one axis.
struct AxisTaps {
  int count, first, spacing, first_offset, offset_spacing;

  // The position of the j-th tap in the filter, and its offset in the footprint.
  __host__ __device__ constexpr int index(int j) const { return first + j * spacing; }
  __host__ __device__ constexpr int offset(int j) const {
    return first_offset + j * offset_spacing;
  }
};

template <int axis>
__host__ __device__ constexpr AxisTaps axis_taps(int remainder) {
  constexpr Window w = window(axis);
  if (!is_data_gradient) return {w.kernel, 0, 1, 0, w.dilation};
  constexpr int period = w.stride / w.gcd, padding = footprint(axis).padding;
  AxisTaps found = {0, 0, period, 0, -w.dilation / w.gcd};
#pragma unroll
  for (int tap = 0; tap < (period < w.kernel ? period : w.kernel); ++tap) {
    const int reach = remainder + w.padding - tap * w.dilation;
    if (reach % w.stride != 0) continue;
    found.count = ceil_div(w.kernel - tap, period);
    found.first = tap;
    found.first_offset = reach / w.stride + padding;
  }
  return found;
}

// One phase of a stencil over two axes.
struct Stencil {
  int phase, remainder_y, remainder_x;
  AxisTaps y, x;

  __host__ __device__ constexpr explicit Stencil(unsigned phase)
      : phase(phase),
        remainder_y(phase / footprint(1).phases),
        remainder_x(phase % footprint(1).phases),
        y(axis_taps<0>(remainder_y)),
        x(axis_taps<1>(remainder_x)) {}

  __host__ __device__ constexpr int tap_count() const { return y.count * x.count; }
  __host__ __device__ constexpr int tap_index(int i, int j) const {
    return y.index(i) * window(1).kernel + x.index(j);
  }
};

__device__ __forceinline__ const int* source_size(const Shape& shape) {
  return is_data_gradient ? shape.out_size : shape.in_size;
}

__device__ __forceinline__ const int* result_size(const Shape& shape) {
  return is_data_gradient ? shape.in_size : shape.out_size;
}

// Finds the flat index of a pixel of the result. Returns false for one outside the image.
__device__ __forceinline__ bool locate_result(const Shape& shape, Index image, int y, int x,
                                              Index& pixel) {
  const int* size = result_size(shape);
  pixel = (image * size[0] + y) * size[1] + x;
  return y < size[0] & x < size[1];
}

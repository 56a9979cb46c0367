// The forward pass and the data gradient as one thing: a stencil over a source image, which is `x`
// or `grad`. stencil.py supplies FOOTPRINTS.
//
// Along an axis, the result's pixels are `step * phases + remainder`. The forward pass has one
// phase. A data gradient has one for each remainder by the stride, and only some taps reach each.
// A tap reads the source at `step * stride - padding + offset`, so no product is spent on a zero.
#pragma once

#include "../../common/geometry.cuh"

constexpr bool is_data_gradient = pass == Pass::data_gradient;

// A number for each axis of an image, the outermost first.
struct Coordinates {
  int along[axes];

  __host__ __device__ constexpr int& operator[](int axis) { return along[axis]; }
  __host__ __device__ constexpr int operator[](int axis) const { return along[axis]; }
};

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

  __host__ __device__ constexpr void drop_first() {
    --count, first = index(1), first_offset = offset(1);
  }
};

__host__ __device__ constexpr AxisTaps axis_taps(int axis, int remainder) {
  const Window w = window(axis);
  if (!is_data_gradient) return {w.kernel, 0, 1, 0, w.dilation};
  const int period = w.stride / w.gcd, padding = footprint(axis).padding;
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

// One phase of a stencil. A `tap` counts among that phase's taps along each axis.
struct Stencil {
  int phase;
  Coordinates remainder = {};
  AxisTaps along[axes] = {};

  __device__ __forceinline__ explicit Stencil(unsigned rest) : phase(rest) {
#pragma unroll
    for (int axis = axes - 1; axis >= 0; --axis) {
      remainder[axis] = axis > 0 ? rest % footprint(axis).phases : rest;
      rest /= footprint(axis).phases;
      along[axis] = axis_taps(axis, remainder[axis]);
    }
  }

  // The taps of the axes from `first` up to `end`.
  __device__ __forceinline__ int tap_count(int first = 0, int end = axes) const {
    int count = 1;
#pragma unroll
    for (int axis = first; axis < end; ++axis) count *= along[axis].count;
    return count;
  }

  __device__ __forceinline__ int tap_index(const Coordinates& tap) const {
    int index = 0;
#pragma unroll
    for (int axis = 0; axis < axes; ++axis) {
      index = index * window(axis).kernel + along[axis].index(tap[axis]);
    }
    return index;
  }

  // A tap's place in the footprint, along the axes up to `end`.
  __device__ __forceinline__ Coordinates offsets(const Coordinates& tap, int end = axes) const {
    Coordinates found = {};
#pragma unroll
    for (int axis = 0; axis < end; ++axis) found[axis] = along[axis].offset(tap[axis]);
    return found;
  }
};

__device__ __forceinline__ const int* source_size(const Shape& shape) {
  return is_data_gradient ? shape.out_size : shape.in_size;
}

__device__ __forceinline__ const int* result_size(const Shape& shape) {
  return is_data_gradient ? shape.in_size : shape.out_size;
}

// Finds the flat index of a pixel among images of that `size`. Returns false for one outside them.
__device__ __forceinline__ bool locate(const int* size, int image, const Coordinates& at,
                                       Index& pixel) {
  bool inside = true;
  pixel = image;
#pragma unroll
  for (int axis = 0; axis < axes; ++axis) {
    pixel = pixel * size[axis] + at[axis];
    inside &= within(at[axis], size[axis]);
  }
  return inside;
}

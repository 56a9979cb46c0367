// What the pooling kernels share: the shape of a problem, and where its windows lie.
//
// Tensors are channels-last, [image][axis 0][axis 1][axis 2][channel], and axes past RANK have
// size one. A thread works on VECTOR channels at a time. Sizes are run-time arguments; the windows
// of a sliding pool are compiled in as WINDOWS, and an ADAPTIVE pool has none. INDEX is 64 bits
// wide only for problems that need it.
#pragma once

#include <autotune/divide.cuh>
#include <autotune/numeric.cuh>
#include <autotune/overlap.cuh>
#include <autotune/vector.cuh>

using namespace autotune;

using Element = DTYPE;
using Real = Wide<Element>;
using Index = INDEX;
using Elements = Vector<Element, VECTOR>;
using Reals = Vector<Real, VECTOR>;
using Positions = Vector<int, VECTOR>;

constexpr int axes = 3;

struct Shape {
  Divisor vectors;  // channels / VECTOR
  Divisor in[axes], out[axes];
  Divisor steps[axes];     // how many threads there are along each axis
  Index items;             // how many threads there are in all
  Index x_pitch, y_pitch;  // from pixel to pixel in a forward pass, whose tensors may be slices

  __device__ int in_size(int axis) const { return axis < RANK ? in[axis].value : 1; }
  __device__ int out_size(int axis) const { return axis < RANK ? out[axis].value : 1; }
  __device__ Index channels() const { return vectors.value * VECTOR; }
};

struct Point {
  int along[axes];

  __device__ int& operator[](int axis) { return along[axis]; }
  __device__ int operator[](int axis) const { return along[axis]; }
};

// One thread's share of the work: a vector of channels in one image, at one step of each axis.
struct Site {
  Index image;
  int channel;
  Point step;

  __device__ Site(const Shape& shape, Index item) {
    channel = take_coordinate(item, shape.vectors) * VECTOR;
#pragma unroll
    for (int axis = axes - 1; axis >= 0; --axis) {
      step[axis] = axis < RANK ? take_coordinate(item, shape.steps[axis]) : 0;
    }
    image = item;
  }

  __device__ Index input_offset(const Shape& shape, Point at) const {
    const Index row = (image * shape.in_size(0) + at[0]) * shape.in_size(1) + at[1];
    return (row * shape.in_size(2) + at[2]) * shape.x_pitch + channel;
  }

  __device__ Index output_offset(const Shape& shape, Point at, Index pitch) const {
    const Index row = (image * shape.out_size(0) + at[0]) * shape.out_size(1) + at[1];
    return (row * shape.out_size(2) + at[2]) * pitch + channel;
  }

  __device__ Index output_offset(const Shape& shape, Point at) const {
    return output_offset(shape, at, shape.channels());
  }
};

__device__ __forceinline__ Index thread_item() { return Index(blockIdx.x) * THREADS + threadIdx.x; }

// An input point as max pooling's indices give it.
__device__ __forceinline__ int plane_position(const Shape& shape, Point at) {
  return (unsigned(at[0]) * shape.in_size(1) + at[1]) * shape.in_size(2) + at[2];
}

__device__ __forceinline__ int clamped(int coordinate, int size) {
  return min(max(coordinate, 0), size - 1);
}

struct Window {
  int kernel, stride, padding, dilation;

  __device__ constexpr int extent() const { return dilation * (kernel - 1) + 1; }
  __device__ constexpr bool has_tap_at(int offset) const {
    return offset >= 0 && offset < extent() && offset % dilation == 0;
  }
};

__device__ constexpr Window window(int axis) {
  constexpr Window windows[axes] = WINDOWS;
  return axis == 0 ? windows[0] : axis == 1 ? windows[1] : windows[2];
}

// Coordinates along one axis, `window(axis).dilation` apart if they are taps.
struct Span {
  int first, count;
};

// The span that item `i` of `from` equal parts touches, among `onto` parts.
__device__ __forceinline__ Span overlap(int i, const Divisor& from, const Divisor& onto) {
  const int first = Index(i) * onto.value / from;
  const int end = (Index(i + 1) * onto.value + from.value - 1) / from;
  return {first, end - first};
}

// The taps of output `i` that lie inside the input.
__device__ __forceinline__ Span taps_of(const Shape& shape, int axis, int i) {
  if (axis >= RANK) return {0, 1};
  if (ADAPTIVE) return overlap(i, shape.out[axis], shape.in[axis]);
  const Window w = window(axis);
  const int start = i * w.stride - w.padding;
  if (!CLIPPED) return {start, w.kernel};
  const int first = start < 0 ? start + ceil_div(-start, w.dilation) * w.dilation : start;
  return {first, ceil_div(min(start + w.extent(), shape.in_size(axis)) - first, w.dilation)};
}

// The outputs whose windows reach across input `i`.
__device__ __forceinline__ Span outputs_over(const Shape& shape, int axis, int i) {
  if (axis >= RANK) return {0, 1};
  if (ADAPTIVE) return overlap(i, shape.in[axis], shape.out[axis]);
  const Window w = window(axis);
  const int first = ceil_div(max(i + w.padding - w.extent() + 1, 0), w.stride);
  return {first, min((i + w.padding) / w.stride + 1, shape.out_size(axis)) - first};
}

__device__ __forceinline__ int first_tap_position(const Shape& shape, Point output) {
  return plane_position(shape,
                        {taps_of(shape, 0, output[0]).first, taps_of(shape, 1, output[1]).first,
                         taps_of(shape, 2, output[2]).first});
}

// What the sum of an output's window is divided by.
__device__ __forceinline__ Real average_divisor(const Shape& shape, Point output) {
  if (FIXED_DIVISOR) return FIXED_DIVISOR;
  Real divisor = 1;
#pragma unroll
  for (int axis = 0; axis < RANK; ++axis) {
    const Window w = window(axis);
    const int room = shape.in_size(axis) + 2 * w.padding - output[axis] * w.stride;
    divisor *= COUNT_PADDING ? min(w.kernel, room) : taps_of(shape, axis, output[axis]).count;
  }
  return divisor;
}

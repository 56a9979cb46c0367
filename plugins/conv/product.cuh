// Each pass of a convolution as a matrix product for each group, with neither factor ever built.
//
//   pass             rows             columns            depth
//   forward          output pixels    output channels    taps x input channels
//   data gradient    input pixels     input channels     taps x output channels
//   weight gradient  output channels  taps x inputs      output pixels
//
// A factor is read at a `line` (its row or column of the product) and a `term` (its depth). Each of
// the two gives a `Place`, and their sum is the element's, so a loop can work either out once.
//
// With a stride, only some taps reach a given input pixel. The data gradient therefore has one
// product for each phase: the pixels with equal remainders by the stride, which share their taps.
#pragma once

#include "epilogue.cuh"

struct Place {
  Index offset;
  int at[axes];  // in the image, for the factor that can fall outside one
};

// A factor that lies in memory as a matrix, with either its terms or its lines consecutive.
template <bool consecutive_terms, Index pitch>
struct Matrix {
  static constexpr bool runs_along_depth = consecutive_terms;
  const Element* data;

  __device__ Place line(Index i) const { return {consecutive_terms ? i * pitch : i}; }
  __device__ Place term(Index k) const { return {consecutive_terms ? k : k * pitch}; }
  __device__ bool has(const Place&, const Place&) const { return true; }
};

template <int channels, bool clipped>
struct Image {
  const Element* data;
  const int (&size)[axes];

  __device__ __forceinline__ Place located(Place place, Index image, int channel) const {
    place.offset = image;
#pragma unroll
    for (int axis = 0; axis < axes; ++axis) {
      place.offset = place.offset * size[axis] + place.at[axis];
    }
    place.offset = place.offset * channels + channel;
    return place;
  }

  __device__ __forceinline__ bool has(const Place& line, const Place& term) const {
    bool inside = true;
#pragma unroll
    for (int axis = 0; axis < axes; ++axis) {
      inside &= within(line.at[axis] + term.at[axis], size[axis]);
    }
    return !clipped || inside;
  }
};

// The input under each output pixel's window.
template <bool pixels_are_lines>
struct Windows : Image<in_channels, CLIPPED> {
  static constexpr bool runs_along_depth = pixels_are_lines;
  const Shape& shape;

  __device__ Windows(const Element* x, const Shape& shape, int group)
      : Image{x + group * group_inputs, shape.in_size}, shape(shape) {}

  __device__ Place line(Index i) const { return pixels_are_lines ? corner(i) : tap(i); }
  __device__ Place term(Index k) const { return pixels_are_lines ? tap(k) : corner(k); }

  __device__ __forceinline__ Place corner(Index pixel) const {
    if (POINTWISE) return {pixel * in_channels};
    Place place;
#pragma unroll
    for (int axis = axes - 1; axis >= 0; --axis) {
      const Window w = window(axis);
      place.at[axis] = take_coordinate(pixel, shape.steps[axis]) * w.stride - w.padding;
    }
    return located(place, pixel, 0);
  }

  __device__ __forceinline__ Place tap(Index index) const {
    if (taps == 1) return {index};
    Place place;
    Index rest = index / group_inputs;
#pragma unroll
    for (int axis = axes - 1; axis >= 0; --axis) {
      const Window w = window(axis);
      place.at[axis] = (axis ? rest % w.kernel : rest) * w.dilation;
      rest /= w.kernel;
    }
    return located(place, 0, index % group_inputs);
  }
};

// One phase of the data gradient. Along an axis, its pixels are `remainder + step * stride`, and
// its j-th tap is `first_tap + j * stride / common`, which meets the output at
// `step + first_output - j * dilation / common`.
struct Phase {
  int remainder[axes], first_tap[axes], first_output[axes], tap_count[axes];

  __device__ __forceinline__ explicit Phase(unsigned index) {
    constexpr int counts[] = PHASES;
#pragma unroll
    for (int axis = axes - 1; axis >= 0; --axis) {
      const Window w = window(axis);
      const int period = w.stride / w.common;
      remainder[axis] = index % counts[axis];
      index /= counts[axis];
      const int reach = remainder[axis] + w.padding;
      first_tap[axis] = first_output[axis] = tap_count[axis] = 0;
      for (int tap = 0; tap < min(period, w.kernel); ++tap) {
        if ((reach - tap * w.dilation) % w.stride != 0) continue;
        first_tap[axis] = tap;
        first_output[axis] = (reach - tap * w.dilation) / w.stride;
        tap_count[axis] = ceil_div(w.kernel - tap, period);
      }
    }
  }

  __device__ __forceinline__ Index depth() const {
    Index terms = group_outputs;
#pragma unroll
    for (int axis = 0; axis < axes; ++axis) terms *= tap_count[axis];
    return terms;
  }

  // Splits a tap off a flat index. Phases differ by one tap at most, so both divisors are constant.
  __device__ __forceinline__ int take_tap(Index& index, int axis) const {
    const Window w = window(axis);
    const int most = ceil_div(w.kernel, w.stride / w.common);
    const Index rest = tap_count[axis] == most ? index / most : index / max(most - 1, 1);
    const int tap = index - rest * tap_count[axis];
    index = rest;
    return tap;
  }
};

// The output gradients that each input pixel of a phase had a part in.
struct Gradients : Image<out_channels, !POINTWISE> {
  static constexpr bool runs_along_depth = true;
  const Shape& shape;
  Phase phase;

  __device__ __forceinline__ Place line(Index pixel) const {
    if (POINTWISE) return {pixel * out_channels};
    Place place;
#pragma unroll
    for (int axis = axes - 1; axis >= 0; --axis) {
      place.at[axis] = take_coordinate(pixel, shape.steps[axis]) + phase.first_output[axis];
    }
    return located(place, pixel, 0);
  }

  __device__ __forceinline__ Place term(Index k) const {
    Place place;
    Index rest = k / group_outputs;
#pragma unroll
    for (int axis = axes - 1; axis >= 0; --axis) {
      place.at[axis] = -phase.take_tap(rest, axis) * (window(axis).dilation / window(axis).common);
    }
    return located(place, 0, k % group_outputs);
  }
};

// The weights of a phase's taps.
struct PhaseWeights : Matrix<false, 0> {
  Phase phase;

  __device__ __forceinline__ Place term(Index k) const {
    Index rest = k / group_outputs, tap = 0, pitch = 1;
#pragma unroll
    for (int axis = axes - 1; axis >= 0; --axis) {
      const Window w = window(axis);
      tap += pitch * (phase.first_tap[axis] + phase.take_tap(rest, axis) * (w.stride / w.common));
      pitch *= w.kernel;
    }
    return {(k % group_outputs * taps + tap) * group_inputs};
  }
};

constexpr Index filter_size = Index(taps) * group_inputs;

// `locate` gives the offset of a row's first output, and says whether the row has any.
template <Pass>
struct ProductOf;

template <>
struct ProductOf<Pass::forward> {
  static constexpr Index columns = group_outputs, depth_multiple = filter_size;
  Windows<true> left;
  Matrix<true, filter_size> right;
  Index rows, depth = filter_size;
  int group;

  __device__ ProductOf(const Operands& operands, const Shape& shape, int group, unsigned)
      : left(operands.left, shape, group),
        right{operands.right + group * columns * filter_size},
        rows(shape.count),
        group(group) {}

  __device__ bool locate(Index row, Index& offset) const {
    offset = row * out_channels + group * columns;
    return row < rows;
  }
};

template <>
struct ProductOf<Pass::data_gradient> {
  static constexpr Index columns = group_inputs, depth_multiple = group_outputs;
  Gradients left;
  PhaseWeights right;
  Index rows, depth;
  int group;

  __device__ ProductOf(const Operands& operands, const Shape& shape, int group, unsigned phase)
      : left{{operands.left + group * group_outputs, shape.out_size}, shape, Phase(phase)},
        right{{operands.right + group * group_outputs * filter_size}, left.phase},
        rows(shape.count),
        depth(left.phase.depth()),
        group(group) {}

  __device__ __forceinline__ bool locate(Index row, Index& offset) const {
    const Image<in_channels, true> input = {nullptr, left.shape.in_size};
    Place place;
    Index rest = row;
#pragma unroll
    for (int axis = axes - 1; axis >= 0; --axis) {
      const int step = take_coordinate(rest, left.shape.steps[axis]);
      place.at[axis] = step * window(axis).stride + left.phase.remainder[axis];
    }
    offset = input.located(place, rest, group * columns).offset;
    return row < rows && input.has(place, {});
  }
};

template <>
struct ProductOf<Pass::weight_gradient> {
  static constexpr Index columns = filter_size, depth_multiple = 1;
  Matrix<false, out_channels> left;
  Windows<false> right;
  Index rows = group_outputs, depth;
  int group;

  __device__ ProductOf(const Operands& operands, const Shape& shape, int group, unsigned)
      : left{operands.left + group * group_outputs},
        right(operands.right, shape, group),
        depth(shape.count),
        group(group) {}

  __device__ bool locate(Index row, Index& offset) const {
    offset = (group * group_outputs + row) * columns;
    return row < rows;
  }
};

using Product = ProductOf<pass>;

// Each pass of a convolution as one GEMM for each group, C[M, N] = A[M, K] B[K, N]. The GEMM is
// implicit: A and B are views of the tensors, and are never built.
//
//   pass             M                N                  K
//   forward          output pixels    output channels    taps x input channels
//   data gradient    input pixels     input channels     taps x output channels
//   weight gradient  output channels  taps x inputs      output pixels
//
// An operand turns an index along M or N into a `Coordinate` with `along_mn`, and an index along K
// with `along_k`. The two add up to the element's coordinate, so a loop can hoist either one.
//
// With a stride, only some taps reach a given input pixel. The data gradient therefore has one
// GEMM for each phase: the pixels with equal remainders by the stride, which share their taps.
#pragma once

#include "channels.cuh"
#include "geometry.cuh"

struct Coordinate {
  Index offset;
  int at[axes];  // the position in the image, which `has` checks against the padding
};

// An operand that is a plain matrix in memory. In a K-major one, neighbours along K are adjacent.
template <bool is_k_major, Index pitch>
struct Matrix {
  static constexpr bool k_major = is_k_major;
  const Element* data;

  __device__ Coordinate along_mn(Index i) const { return {is_k_major ? i * pitch : i}; }
  __device__ Coordinate along_k(Index k) const { return {is_k_major ? k : k * pitch}; }
  __device__ bool has(const Coordinate&, const Coordinate&) const { return true; }
};

template <int channels, bool clipped>
struct Image {
  const Element* data;
  const int (&size)[axes];

  __device__ __forceinline__ Coordinate located(Coordinate coordinate, Index image,
                                                int channel) const {
    coordinate.offset = image;
#pragma unroll
    for (int axis = 0; axis < axes; ++axis) {
      coordinate.offset = coordinate.offset * size[axis] + coordinate.at[axis];
    }
    coordinate.offset = coordinate.offset * channels + channel;
    return coordinate;
  }

  __device__ __forceinline__ bool has(const Coordinate& mn, const Coordinate& k) const {
    bool inside = true;
#pragma unroll
    for (int axis = 0; axis < axes; ++axis) {
      inside &= within(mn.at[axis] + k.at[axis], size[axis]);
    }
    return !clipped || inside;
  }
};

// The input as an operand: the window of each output pixel, unrolled.
template <bool pixels_along_mn>
struct Im2col : Image<input_pitch, CLIPPED> {
  static constexpr bool k_major = pixels_along_mn;
  const Shape& shape;

  __device__ Im2col(const Element* x, const Shape& shape, int group)
      : Image{x + group * group_inputs, shape.in_size}, shape(shape) {}

  __device__ Coordinate along_mn(Index i) const { return pixels_along_mn ? corner(i) : tap(i); }
  __device__ Coordinate along_k(Index k) const { return pixels_along_mn ? tap(k) : corner(k); }

  __device__ __forceinline__ Coordinate corner(Index pixel) const {
    if (POINTWISE) return {pixel * input_pitch};
    Coordinate coordinate;
#pragma unroll
    for (int axis = axes - 1; axis >= 0; --axis) {
      const Window w = window(axis);
      coordinate.at[axis] = take_coordinate(pixel, shape.grid[axis]) * w.stride - w.padding;
    }
    return located(coordinate, pixel, 0);
  }

  __device__ __forceinline__ Coordinate tap(Index index) const {
    if (taps == 1) return {index};
    Coordinate coordinate;
    Index rest = index / group_inputs;
#pragma unroll
    for (int axis = axes - 1; axis >= 0; --axis) {
      const Window w = window(axis);
      coordinate.at[axis] = (axis ? rest % w.kernel : rest) * w.dilation;
      rest /= w.kernel;
    }
    return located(coordinate, 0, index % group_inputs);
  }
};

// One phase of the data gradient. Along an axis, its pixels are `remainder + step * stride`, and
// its j-th tap is `first_tap + j * stride / gcd`, which meets the output at
// `step + first_output - j * dilation / gcd`.
struct Phase {
  int remainder[axes], first_tap[axes], first_output[axes], tap_count[axes];

  __device__ __forceinline__ explicit Phase(unsigned index) {
    constexpr int counts[] = PHASES;
#pragma unroll
    for (int axis = axes - 1; axis >= 0; --axis) {
      const Window w = window(axis);
      const int period = w.stride / w.gcd;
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

  __device__ __forceinline__ Index k_size() const {
    Index count = group_outputs;
#pragma unroll
    for (int axis = 0; axis < axes; ++axis) count *= tap_count[axis];
    return count;
  }

  // Splits the tap along `axis` off a flat index. The tap counts of two phases differ by one at
  // most, so both possible divisors are constants.
  __device__ __forceinline__ int take_tap(Index& index, int axis) const {
    const Window w = window(axis);
    const int most = ceil_div(w.kernel, w.stride / w.gcd);
    const Index rest = tap_count[axis] == most ? index / most : index / max(most - 1, 1);
    const int tap = index - rest * tap_count[axis];
    index = rest;
    return tap;
  }
};

// Operand A of the data gradient: the output gradients that reach each input pixel of a phase.
struct PhaseGradients : Image<out_channels, !POINTWISE> {
  static constexpr bool k_major = true;
  const Shape& shape;
  Phase phase;

  __device__ __forceinline__ Coordinate along_mn(Index pixel) const {
    if (POINTWISE) return {pixel * out_channels};
    Coordinate coordinate;
#pragma unroll
    for (int axis = axes - 1; axis >= 0; --axis) {
      coordinate.at[axis] = take_coordinate(pixel, shape.grid[axis]) + phase.first_output[axis];
    }
    return located(coordinate, pixel, 0);
  }

  __device__ __forceinline__ Coordinate along_k(Index k) const {
    Coordinate coordinate;
    Index rest = k / group_outputs;
#pragma unroll
    for (int axis = axes - 1; axis >= 0; --axis) {
      coordinate.at[axis] =
          -phase.take_tap(rest, axis) * (window(axis).dilation / window(axis).gcd);
    }
    return located(coordinate, 0, k % group_outputs);
  }
};

// Operand B of the data gradient: the weights of a phase's taps.
struct PhaseWeights : Matrix<false, 0> {
  Phase phase;

  __device__ __forceinline__ Coordinate along_k(Index k) const {
    Index rest = k / group_outputs, tap = 0, pitch = 1;
#pragma unroll
    for (int axis = axes - 1; axis >= 0; --axis) {
      const Window w = window(axis);
      tap += pitch * (phase.first_tap[axis] + phase.take_tap(rest, axis) * (w.stride / w.gcd));
      pitch *= w.kernel;
    }
    return {(k % group_outputs * taps + tap) * group_inputs};
  }
};

constexpr Index filter_size = Index(taps) * group_inputs;

// The GEMM of one group and phase. `locate_row` gives the offset of a row of C in the output
// tensor, and returns false for a row that is outside it.
template <Pass>
struct GemmOf;

template <>
struct GemmOf<Pass::forward> {
  static constexpr Index n = group_outputs, k_multiple = filter_size;
  Im2col<true> a;
  Matrix<true, filter_size> b;
  Index m, k = filter_size;
  int group;

  __device__ GemmOf(const Operands& operands, const Shape& shape, int group, unsigned)
      : a(operands.a, shape, group),
        b{operands.b + group * n * filter_size},
        m(shape.pixels),
        group(group) {}

  __device__ bool locate_row(Index row, Index& offset) const {
    offset = row * out_channels + group * n;
    return row < m;
  }
};

template <>
struct GemmOf<Pass::data_gradient> {
  static constexpr Index n = group_inputs, k_multiple = group_outputs;
  PhaseGradients a;
  PhaseWeights b;
  Index m, k;
  int group;

  __device__ GemmOf(const Operands& operands, const Shape& shape, int group, unsigned phase)
      : a{{operands.a + group * group_outputs, shape.out_size}, shape, Phase(phase)},
        b{{operands.b + group * group_outputs * filter_size}, a.phase},
        m(shape.pixels),
        k(a.phase.k_size()),
        group(group) {}

  __device__ __forceinline__ bool locate_row(Index row, Index& offset) const {
    const Image<in_channels, true> input = {nullptr, a.shape.in_size};
    Coordinate coordinate;
    Index rest = row;
#pragma unroll
    for (int axis = axes - 1; axis >= 0; --axis) {
      const int step = take_coordinate(rest, a.shape.grid[axis]);
      coordinate.at[axis] = step * window(axis).stride + a.phase.remainder[axis];
    }
    offset = input.located(coordinate, rest, group * n).offset;
    return row < m && input.has(coordinate, {});
  }
};

template <>
struct GemmOf<Pass::weight_gradient> {
  static constexpr Index n = filter_size, k_multiple = 1;
  Matrix<false, out_channels> a;
  Im2col<false> b;
  Index m = group_outputs, k;
  int group;

  __device__ GemmOf(const Operands& operands, const Shape& shape, int group, unsigned)
      : a{operands.a + group * group_outputs},
        b(operands.b, shape, group),
        k(shape.pixels),
        group(group) {}

  __device__ bool locate_row(Index row, Index& offset) const {
    offset = (group * group_outputs + row) * n;
    return row < m;
  }
};

using Gemm = GemmOf<pass>;

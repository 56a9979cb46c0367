// Which inputs each output of one axis reads, and with what weights. axes.py has the same rules.
//
// FILTER      a Filter
// NORMALISED  whether a window is cut at the image's edge and its weights are scaled to total one.
//             Otherwise the edge pixel repeats.
// REAL        the type of weights and sums
// POSITION    the type in which the nearest pixel is found
#pragma once

#include <autotune/numeric.cuh>

using namespace autotune;

using Real = REAL;
using Position = POSITION;

enum Filter { nearest, linear, cubic, lanczos };

// The pixels under the filter, unless antialiasing stretches it.
constexpr int filter_taps = FILTER == nearest ? 1 : 2 * FILTER;

__device__ __forceinline__ float sin_pi(float x) { return sinpif(x); }
__device__ __forceinline__ double sin_pi(double x) { return sinpi(x); }
__device__ __forceinline__ float over(float a, float b) { return __fdividef(a, b); }
__device__ __forceinline__ double over(double a, double b) { return a / b; }

// This keeps a distance from zero, and moves no weight by as much as it is rounded.
constexpr Real least_distance = sizeof(Real) == 4 ? 1e-9 : 1e-18;

// The cubic filter's two pieces, in factors, so that a small weight keeps its precision.
constexpr Real cubic_slope = NORMALISED ? -0.5 : -0.75;

__device__ __forceinline__ Real inner_cubic(Real x, Real to_one) {
  return to_one * (1 + x * (1 - (cubic_slope + 2) * x));
}

__device__ __forceinline__ Real outer_cubic(Real past_one, Real to_two) {
  return cubic_slope * past_one * to_two * to_two;
}

__device__ __forceinline__ Real filter(Real x) {
  x = x < 0 ? -x : x;
  if (x >= FILTER) return 0;
  if (FILTER == linear) return 1 - x;
  if (FILTER == cubic) return x < 1 ? inner_cubic(x, 1 - x) : outer_cubic(x - 1, 2 - x);
  constexpr Real pi = 3.14159265358979323846;
  x = fmax(x, least_distance);
  return over(sin_pi(x) * sin_pi(x * Real(1.0 / 3)), x * x * (pi * pi / 3));
}

// The filter at the pixels around a point, given its distances to the pixels `before` and `after`.
// If it is NORMALISED, a common factor is left out. So Lanczos needs two sines, and not twelve.
template <int count>
__device__ __forceinline__ void filter_around(Real before, Real after, Real (&weights)[count]) {
  if (FILTER == lanczos) before = fmax(before, least_distance), after = fmax(after, least_distance);
#pragma unroll
  for (int t = 0; t < count; ++t) {
    const bool is_before = t < count / 2;
    const Real near = is_before ? before : after, far = is_before ? after : before;
    const int skipped = is_before ? count / 2 - 1 - t : t - count / 2;
    if (FILTER == linear) weights[t] = far;
    if (FILTER == cubic) weights[t] = skipped ? outer_cubic(near, far) : inner_cubic(near, far);
    if (FILTER == lanczos) {
      const Real a = sin_pi(near * Real(1.0 / 3)), b = sin_pi(far * Real(1.0 / 3));
      const Real sine = skipped == 0 ? a : skipped == 1 ? -(a + b) : b;
      weights[t] = over(sine, (skipped + near) * (skipped + near));
    }
  }
}

struct alignas(8) Span {
  int first, end;

  __device__ int count() const { return end - first; }
};

// The taps of one pixel.
template <int count>
struct alignas(16) Taps {
  Real weights[count];
  int first;  // It may lie outside the image.
  int used;   // Only taps that come from a table may be fewer than `count`.
};

struct Axis {
  // An output lies at `ratio * output + shift`, or for the nearest at `ratio * (output + shift)`.
  // A float would misplace it by 10^-4 of a pixel in a large image.
  double ratio, shift, inverse, stretch;
  int inputs, outputs;

  __device__ int clamped(int input) const { return max(0, min(input, inputs - 1)); }
  __device__ double centre(int output) const { return ratio * output + shift; }

  __device__ Position nearest_position(Position output) const {
    return (output + Position(shift)) * Position(ratio);
  }

  template <int count>
  __device__ __forceinline__ Taps<count> taps(int output) const {
    if constexpr (count == 1) {
      return {{1}, FILTER == nearest ? int(nearest_position(output)) : output};
    } else {
      const double below = floor(centre(output));
      Taps<count> taps = {{}, int(below) - (count / 2 - 1)};
      filter_around(centre(output) - below, below + 1 - centre(output), taps.weights);
      if constexpr (NORMALISED) {
        Real total = 0;
#pragma unroll
        for (int t = 0; t < count; ++t) {
          if (unsigned(taps.first + t) >= unsigned(inputs)) taps.weights[t] = 0;
          total += taps.weights[t];
        }
#pragma unroll
        for (Real& weight : taps.weights) weight = over(weight, total);
      }
      return taps;
    }
  }

  // The first output whose nearest input is not before `input`.
  __device__ __forceinline__ int first_nearest(int input) const {
    const Position goal = input;
    Position output = ceil(goal * Position(inverse) - Position(shift));
    // The estimate rounds otherwise than the forward pass does, and may be one off.
    if (nearest_position(output - 1) >= goal) output -= 1;
    if (nearest_position(output) < goal) output += 1;
    return max(min(int(output), outputs), input < inputs ? 0 : outputs);
  }
};

// Fills the tables of bands.cuh. blockIdx.y is the axis, and each thread has one weight.
#include <autotune/overlap.cuh>

#include "bands.cuh"

struct Axes {
  Axis along[3];
  unsigned transposed;  // A bit for each axis whose table lists the outputs of each input.
};

// The first input under an output's filter, or with `side` = 1 the one after the last.
__device__ __forceinline__ double edge(const Axis& axis, int output, int side) {
  return floor(axis.centre(output) + side * FILTER * axis.stretch + 1);
}

__device__ __forceinline__ Span inputs_of(const Axis& axis, int output) {
  const auto inside = [&](double input) { return int(fmin(fmax(input, 0.0), axis.inputs - 1.0)); };
  return {inside(edge(axis, output, -1)), inside(edge(axis, output, 1) - 1) + 1};
}

// The first output whose edge on that side is beyond `input`.
__device__ __forceinline__ int first_beyond(const Axis& axis, int input, int side) {
  const double estimate = (input - side * FILTER * axis.stretch - axis.shift) * axis.inverse;
  int output = fmin(fmax(estimate, 0.0), double(axis.outputs));
  while (output > 0 && edge(axis, output - 1, side) > input) --output;
  while (output < axis.outputs && edge(axis, output, side) <= input) ++output;
  return output;
}

__device__ __forceinline__ Span outputs_of(const Axis& axis, int input) {
  return {input == 0 ? 0 : first_beyond(axis, input, 1),
          input == axis.inputs - 1 ? axis.outputs : first_beyond(axis, input, -1)};
}

__device__ __forceinline__ Real weight_of(const Axis& axis, int output, int input) {
  if (NORMALISED && axis.stretch > 1) {
    const Span span = inputs_of(axis, output);
    const Real start = span.first - axis.centre(output), step = 1 / axis.stretch;
    Real total = 0;
#pragma unroll 4
    for (int tap = 0; tap < span.count(); ++tap) total += filter((start + tap) * step);
    return filter((start + (input - span.first)) * step) / total;
  } else {
    const auto taps = axis.taps<filter_taps>(output);
    Real sum = 0;
#pragma unroll
    for (int t = 0; t < filter_taps; ++t) {
      if (axis.clamped(taps.first + t) == input) sum += taps.weights[t];
    }
    return sum;
  }
}

extern "C" __global__ void resize_weights(Bands bands, Axes axes) {
#if __CUDA_ARCH__ >= 900
  // The kernel that reads the tables waits for this one, so it may start and prefetch at once.
  asm volatile("griddepcontrol.launch_dependents;");
#endif
  const Band band = blockIdx.y == 0   ? bands.along[0]
                    : blockIdx.y == 1 ? bands.along[1]
                                      : bands.along[2];
  const Axis axis = blockIdx.y == 0   ? axes.along[0]
                    : blockIdx.y == 1 ? axes.along[1]
                                      : axes.along[2];
  const size_t item = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
  const size_t tap = item / band.size;
  const int pixel = item - tap * band.size;

  const bool transposed = axes.transposed >> blockIdx.y & 1;
  const Span span = transposed ? outputs_of(axis, pixel) : inputs_of(axis, pixel);
  Real weight = 0;
  if (tap < size_t(span.count())) {
    const int other = span.first + tap;
    weight = transposed ? weight_of(axis, other, pixel) : weight_of(axis, pixel, other);
  }

  await_previous_kernel();
  if (tap >= size_t(band.taps)) return;
  if (tap == 0) bands.spans()[band.first_span + pixel] = span;
  bands.weights[band.offset<size_t>(pixel, tap)] = weight;
}

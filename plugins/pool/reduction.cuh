// The running result of one output vector: its maximum (with MAX) or its sum.
#pragma once

#include "pool.cuh"

// As in PyTorch, the first of equal values wins, and so does the last NaN.
struct Maximum {
  Reals best;
  Positions position;

  __device__ void start(const Shape& shape, Point output) {
    const int first = first_tap_position(shape, output);
#pragma unroll
    for (int c = 0; c < VECTOR; ++c) best[c] = -infinity(), position[c] = first;
  }

  // Taps must come in row-major order.
  __device__ void add(const Elements& tap, int at, bool inside = true) {
#pragma unroll
    for (int c = 0; c < VECTOR; ++c) {
      const Real value = tap[c];
      const bool wins = inside & (value > best[c] | value != value);
      best[c] = wins ? value : best[c];
      position[c] = wins ? at : position[c];
    }
  }

  __device__ void merge(const Maximum& other) {
#pragma unroll
    for (int c = 0; c < VECTOR; ++c) {
      const Real ours = best[c], theirs = other.best[c];
      const bool earlier = other.position[c] < position[c];
      const bool wins = theirs != theirs ? ours == ours || !earlier
                                         : theirs > ours || (theirs == ours && earlier);
      if (wins) best[c] = theirs, position[c] = other.position[c];
    }
  }

  __device__ void write(const Shape& shape, const Site& site, Point output, Element* y,
                        int* indices) const {
    store(y + site.output_offset(shape, output, shape.y_pitch), convert<Element>(best));
    if (INDICES) store(indices + site.output_offset(shape, output), position);
  }
};

struct Average {
  Reals sum;

  __device__ void start(const Shape&, Point) { sum = {}; }

  __device__ void add(const Elements& tap, int, bool inside = true) {
#pragma unroll
    for (int c = 0; c < VECTOR; ++c) sum[c] += inside ? Real(tap[c]) : 0;
  }

  __device__ void merge(const Average& other) {
#pragma unroll
    for (int c = 0; c < VECTOR; ++c) sum[c] += other.sum[c];
  }

  __device__ void write(const Shape& shape, const Site& site, Point output, Element* y,
                        int*) const {
    const Real divisor = average_divisor(shape, output);
    Elements mean;
#pragma unroll
    for (int c = 0; c < VECTOR; ++c) mean[c] = sum[c] / divisor;
    store(y + site.output_offset(shape, output, shape.y_pitch), mean);
  }
};

#if MAX
using Reduction = Maximum;
#else
using Reduction = Average;
#endif

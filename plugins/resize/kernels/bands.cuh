// Any resampling of an axis is a band matrix: each destination pixel is a weighted sum over a span
// of source pixels. The gradient is the transposed matrix, so it too gathers.
#pragma once

#include "axis.cuh"

// One axis's matrix. Its weights are (taps / 4, size, 4), with zeros past the end of each span.
struct Band {
  size_t first_span, first_weight;
  unsigned size, taps;

  template <class Index>
  __device__ __forceinline__ Index offset(int pixel, unsigned tap) const {
    return Index(first_weight) + (Index(tap / 4) * size + pixel) * 4 + tap % 4;
  }
};

// The spans follow the weights in one workspace, since each allocation costs a call microseconds.
struct Bands {
  Real* weights;
  Band along[3];

  __device__ __forceinline__ Span* spans() const { return reinterpret_cast<Span*>(weights); }
};

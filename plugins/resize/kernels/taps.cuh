// The forward pass under a filter that is not stretched: across each row first, then down.
//
// A thread works out its columns' taps once, and keeps them in registers for the tile's rows, whose
// own taps the block shares. Neighbouring threads read the same pixels, which the L1 serves.
//
// VALUE  the type of a result before it is stored
#pragma once

#include "tile.cuh"

constexpr int taps_along(Direction direction) { return resamples(direction) ? filter_taps : 1; }
constexpr int deep = taps_along(depth), high = taps_along(height), wide = taps_along(width);

// The nearest pixel is copied bit for bit.
using Value = VALUE;
using Line = Vector<Value, VECTOR>;

template <int count, class Get>
__device__ __forceinline__ Value blend(const Real (&weights)[count], Get value) {
  if constexpr (count == 1) {
    return Value(value(0));
  } else {
    Real sum = weights[0] * widened(value(0));
#pragma unroll
    for (int t = 1; t < count; ++t) sum += weights[t] * widened(value(t));
    return sum;
  }
}

template <int count>
__device__ __forceinline__ Taps<count> taps_of(const Shape& shape, Direction along, int output) {
  return resamples(along) ? shape.axes[along].taps<count>(output) : Taps<count>{{1}, output};
}

// What a thread loads from one input row.
struct Pixels {
  Group at[deep][groups][wide];
};

// Filters input rows along the width and the depth.
struct Across {
  const Shape& shape;
  const Source* x;
  Index planes[deep], offsets[groups][wide];
  Taps<deep> plane_taps;
  Taps<wide> taps[groups];

  __device__ __forceinline__ Across(const Tile& tile, const Source* x) : shape(tile.shape), x(x) {
    plane_taps = taps_of<deep>(shape, depth, tile.plane);
#pragma unroll
    for (int d = 0; d < deep; ++d) {
      planes[d] = tile.source_plane(shape.axes[depth].clamped(plane_taps.first + d));
    }
#pragma unroll
    for (int g = 0; g < groups; ++g) {
      const Column column = tile.column(g);
      taps[g] = taps_of<wide>(shape, width, column.pixel);
#pragma unroll
      for (int t = 0; t < wide; ++t) {
        const Index pixel = shape.axes[width].clamped(taps[g].first + t);
        offsets[g][t] = pixel * shape.channels.value + column.channel;
      }
    }
  }

  __device__ __forceinline__ Index start(int plane, int row) const {
    return planes[plane] + shape.axes[height].clamped(row) * shape.source_row;
  }

  __device__ __forceinline__ Pixels fetch(int row) const {
    Pixels pixels;
#pragma unroll
    for (int d = 0; d < deep; ++d) {
      const Index line = start(d, row);
#pragma unroll
      for (int i = 0; i < groups * wide; ++i) {
        pixels.at[d][i / wide][i % wide] = Group::load(x + (line + offsets[i / wide][i % wide]));
      }
    }
    return pixels;
  }

  __device__ __forceinline__ void prefetch(int row) const {
#pragma unroll
    for (int d = 0; d < deep; ++d) prefetch_line(x + (start(d, row) + offsets[0][wide / 2]));
  }

  __device__ __forceinline__ Line filtered(const Pixels& pixels) const {
    Line line;
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
      const int g = i / GROUP;
      line[i] = blend(plane_taps.weights, [&](int d) {
        return blend(taps[g].weights, [&](int t) { return pixels.at[d][g][t][i % GROUP]; });
      });
    }
    return line;
  }
};

__device__ __forceinline__ Line down(const Taps<high>& taps, const Line (&lines)[high]) {
  Line line;
#pragma unroll
  for (int i = 0; i < VECTOR; ++i) {
    line[i] = blend(taps.weights, [&](int t) { return lines[t][i]; });
  }
  return line;
}

__device__ __forceinline__ const Taps<high>* share_row_taps(const Tile& tile) {
  __shared__ Taps<high> taps[most_rows];
  if (threadIdx.x < tile.rows)
    taps[threadIdx.x] = taps_of<high>(tile.shape, height, tile.top + threadIdx.x);
  __syncthreads();
  return taps;
}

// Resampling with a few taps for each pixel: across each row first, then down.
//
// A thread works out its columns' taps once, and keeps them in registers for the tile's rows, whose
// own taps the block shares. Neighbouring threads read the same pixels, which the L1 serves.
//
// VALUE   the type of a result before it is stored
// TAPS    how many there are along the depth, the height and the width
// TABLES  whether they come from bands.cuh. Else this is a forward pass that stretches no filter.
#pragma once

#include "bands.cuh"
#include "tile.cuh"

constexpr int tap_counts[] = TAPS;
constexpr int deep = tap_counts[depth], high = tap_counts[height], wide = tap_counts[width];

// The nearest pixel is copied bit for bit.
using Value = VALUE;
using Line = Vector<Value, VECTOR>;

__device__ __forceinline__ auto value_of(const Group& group, int i) {
  if constexpr (FILTER == nearest) {
    return group[i];
  } else {
    return widened(group, i);
  }
}

template <int count, class Get>
__device__ __forceinline__ Value blend(const Taps<count>& taps, Get value) {
  if constexpr (count == 1) {
    return value(0);
  } else {
    Real sum = !TABLES || taps.used ? taps.weights[0] * value(0) : 0;
#pragma unroll
    for (int t = 1; t < count; ++t) {
      // A zero weight would not do, since it turns an infinity outside the span into NaN.
      if (!TABLES || t < taps.used) sum += taps.weights[t] * value(t);
    }
    return sum;
  }
}

template <int count, Direction along>
__device__ __forceinline__ Taps<count> taps_of(const Shape& shape, const Bands& bands, int pixel) {
  if constexpr (!resamples(along)) {
    return {{1}, pixel};
  } else if constexpr (!TABLES) {
    return shape.axes[along].taps<count>(pixel);
  } else {
    const Band& band = bands.along[along];
    const Span span = bands.spans()[band.first_span + pixel];
    Taps<count> taps = {{}, span.first, span.count()};
#pragma unroll
    for (int first = 0; first < count; first += 4) {
      if (first && first >= band.taps) break;
      const auto four = load<4>(bands.weights + band.offset<Index>(pixel, first));
#pragma unroll
      for (int t = first; t < first + 4 && t < count; ++t) taps.weights[t] = four[t % 4];
    }
    return taps;
  }
}

__device__ __forceinline__ int clamped(int pixel, int size) { return max(0, min(pixel, size - 1)); }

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

  __device__ __forceinline__ Across(const Tile& tile, const Source* x, const Bands& bands)
      : shape(tile.shape), x(x) {
    plane_taps = taps_of<deep, depth>(shape, bands, tile.plane);
#pragma unroll
    for (int d = 0; d < deep; ++d) {
      planes[d] = tile.source_plane(clamped(plane_taps.first + d, shape.source_planes));
    }
#pragma unroll
    for (int g = 0; g < groups; ++g) {
      const Column column = tile.column(g);
      taps[g] = taps_of<wide, width>(shape, bands, column.pixel);
#pragma unroll
      for (int t = 0; t < wide; ++t) {
        const Index pixel = clamped(taps[g].first + t, shape.source_width);
        offsets[g][t] = pixel * shape.channels.value + column.channel;
      }
    }
  }

  __device__ __forceinline__ Index start(int plane, int row) const {
    return planes[plane] + clamped(row, shape.source_rows) * shape.source_row;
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
      line[i] = blend(plane_taps, [&](int d) {
        return blend(taps[g], [&](int t) { return value_of(pixels.at[d][g][t], i % GROUP); });
      });
    }
    return line;
  }
};

__device__ __forceinline__ Line down(const Taps<high>& taps, const Line (&lines)[high]) {
  Line line;
#pragma unroll
  for (int i = 0; i < VECTOR; ++i) {
    line[i] = blend(taps, [&](int t) { return lines[t][i]; });
  }
  return line;
}

__device__ __forceinline__ const Taps<high>* share_row_taps(const Tile& tile, const Bands& bands) {
  __shared__ Taps<high> taps[most_rows];
  if (threadIdx.x < tile.rows)
    taps[threadIdx.x] = taps_of<high, height>(tile.shape, bands, tile.top + threadIdx.x);
  __syncthreads();
  return taps;
}

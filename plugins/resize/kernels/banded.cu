// Resampling by band matrices of any width: every gradient, and antialiased shrinking.
//
// A thread makes SUMS rows of its tile at a time. It goes down the source rows under them, filters
// each across once, and adds it to the sums whose span holds it. ROW_LOADS by COLUMN_LOADS pixels
// are in flight at a time, and the L2 is asked for those AHEAD rows further on. Nothing is written
// twice, so there are no atomics. tile.cuh has the layout.
//
// The nearest pixel's gradient needs no tables: its weights are one, and its spans quick to find.
#include "bands.cuh"
#include "tile.cuh"

using Line = Vector<Real, VECTOR>;

template <Direction along>
struct Matrix {
  const Axis& axis;
  const Bands& bands;

  __device__ __forceinline__ Matrix(const Shape& shape, const Bands& bands)
      : axis(shape.axes[along]), bands(bands) {}

  __device__ __forceinline__ Span span(int pixel) const {
    if (!resamples(along)) return {pixel, pixel + 1};
    if (FILTER == nearest) return {axis.first_nearest(pixel), axis.first_nearest(pixel + 1)};
    return bands.spans()[bands.along[along].first_span + pixel];
  }

  template <int count = 1>
  __device__ __forceinline__ Vector<Real, count> weights(int pixel, int first_tap) const {
    if (!resamples(along) || FILTER == nearest) {
      Vector<Real, count> ones;
      for (Real& weight : ones.items) weight = 1;
      return ones;
    }
    const Band& band = bands.along[along];
    return load<count>(bands.weights + band.offset<Index>(pixel, first_tap));
  }
};

// Filters source rows along the width.
struct Across {
  const Shape& shape;
  const Source* source;
  Matrix<width> matrix;
  int pixels[groups], counts[groups], most = 0;
  Index offsets[groups];

  __device__ __forceinline__ Across(const Tile& tile, const Source* source, const Bands& bands)
      : shape(tile.shape), source(source), matrix(shape, bands) {
#pragma unroll
    for (int g = 0; g < groups; ++g) {
      const Column column = tile.column(g);
      const Span span = matrix.span(column.pixel);
      pixels[g] = column.pixel;
      counts[g] = resamples(width) ? span.count() : 1;
      offsets[g] = Index(span.first) * shape.channels.value + column.channel;
      most = max(most, counts[g]);
    }
  }

  // Adds to `lines` the plane's rows from `top`, but none after `last` or, in advance, `furthest`.
  __device__ __forceinline__ void add(Line (&lines)[ROW_LOADS], Index plane, int top, int last,
                                      int furthest) const {
    const auto start = [&](unsigned row) { return plane + row * shape.source_row; };
#pragma unroll 1
    for (int first = 0; first < most; first += COLUMN_LOADS) {
      Group loaded[groups][COLUMN_LOADS][ROW_LOADS] = {};
      Vector<Real, COLUMN_LOADS> weights[groups];
#pragma unroll
      for (int i = 0; i < groups * COLUMN_LOADS; ++i) {
        const int g = i / COLUMN_LOADS, c = i % COLUMN_LOADS;
        const Index offset = offsets[g] + Index(first + c) * shape.channels.value;
        if (c == 0) weights[g] = matrix.weights<COLUMN_LOADS>(pixels[g], first);
#pragma unroll
        for (int r = 0; r < ROW_LOADS; ++r) {
          const Source* at = source + (start(min(top + r, last)) + offset);
          if (first + c < counts[g]) loaded[g][c][r] = Group::load(at);
          if (AHEAD && g == 0 && first + c < counts[g]) {
            prefetch_line(source + (start(min(top + r + AHEAD, furthest)) + offset));
          }
        }
      }
#pragma unroll
      for (int i = 0; i < ROW_LOADS * VECTOR; ++i) {
        const int r = i / VECTOR, v = i % VECTOR, g = v / GROUP;
#pragma unroll
        for (int c = 0; c < COLUMN_LOADS; ++c) {
          lines[r][v] += weights[g][c] * widened(loaded[g][c][r], v % GROUP);
        }
      }
    }
  }
};

extern "C" __global__ void __launch_bounds__(256, 1)
    resize_banded(const Source* source, Destination* destination, Shape shape, Bands bands) {
  __shared__ Span row_spans[most_rows];
  prefetch_head(source, shape.head);
  const Tile tile(shape);
  const Matrix<depth> through(shape, bands);
  const Matrix<height> down(shape, bands);
  destination = tile.first_row(destination);

  await_previous_kernel();
  if (threadIdx.x < tile.rows) row_spans[threadIdx.x] = down.span(tile.top + threadIdx.x);
  const Across across(tile, source, bands);
  const Span planes = through.span(tile.plane);
  __syncthreads();
  if (!tile.active) return;
  const int furthest = row_spans[tile.rows - 1].end - 1;

#pragma unroll 1
  for (int row = 0; row < tile.rows; row += SUMS) {
    // A row past the last repeats it, and is not written.
    const auto row_of = [&](int sum) { return sum ? min(row + sum, tile.rows - 1) : row; };
    Span spans[SUMS];
#pragma unroll
    for (int s = 0; s < SUMS; ++s) spans[s] = row_spans[row_of(s)];
    const int end = spans[SUMS - 1].end;

    Line sums[SUMS] = {};
    for (int plane = planes.first; plane < planes.end; ++plane) {
      const Real plane_weight = through.weights(tile.plane, plane - planes.first)[0];
#pragma unroll 1
      for (int top = spans[0].first; top < end; top += ROW_LOADS) {
        Line lines[ROW_LOADS] = {};
        across.add(lines, tile.source_plane(plane), top, end - 1, furthest);
#pragma unroll
        for (int i = 0; i < SUMS * ROW_LOADS; ++i) {
          const int s = i / ROW_LOADS, tap = top + i % ROW_LOADS - spans[s].first;
          // A zero weight would not do, since it turns an infinity outside the span into NaN.
          if (unsigned(tap) >= unsigned(spans[s].count())) continue;
          const Real weight = plane_weight * down.weights(tile.top + row_of(s), tap)[0];
#pragma unroll
          for (int v = 0; v < VECTOR; ++v) sums[s][v] += weight * lines[i % ROW_LOADS][v];
        }
      }
    }
#pragma unroll
    for (int s = 0; s < SUMS; ++s, destination += shape.row_pitch) {
      if (s == 0 || row + s < tile.rows) tile.write(destination, sums[s]);
    }
  }
}

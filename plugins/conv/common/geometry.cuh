// The geometry of a convolution, as every kernel sees it. geometry.py supplies the macros and
// `Shape`.
//
// Images are [batch, *size, channels] and weights [out, *kernel, in / groups]. Windows are compiled
// in. Batch and image sizes are arguments, so a new size costs no compile.
#pragma once

#include "../../common/split_k.cuh"

// A and B are x and weight in the forward pass, grad and weight in the data gradient, and grad and
// x in the weight gradient.
enum class Pass { forward, data_gradient, weight_gradient };
constexpr Pass pass = Pass::PASS;

// Whether some taps of a data gradient overhang the gradient's edge. Kernels multiply their weights
// by zero, which makes a false NaN of an infinite one, so such results are computed again.
constexpr bool overhangs = OVERHANGS;

constexpr int axes = RANK;

struct Window {
  int kernel, stride, padding, dilation;
  int gcd;  // the greatest common divisor of stride and dilation
};

__host__ __device__ constexpr Window window(int axis) {
  constexpr Window windows[] = WINDOWS;
  return windows[axis];
}

constexpr int taps = window(0).kernel * window(1).kernel * (axes > 2 ? window(axes - 1).kernel : 1);

struct Shape {
  int in_size[axes], out_size[axes];
  Divisor grid[axes];  // the output's size, or for the data gradient the input's size / stride
  Index pixels;        // the product of `grid` and the batch
  unsigned a_prefetch_bytes, b_prefetch_bytes;  // for `await_operands`
  int a_pitch;                                  // the elements from pixel to pixel in A
};

// The output tiles of a kernel that tiles images along two axes.
struct Tiles {
  Divisor along_y, along_x;
  Index count;  // in the whole batch
};

__device__ __forceinline__ bool within(int coordinate, int size) {
  return unsigned(coordinate) < unsigned(size);
}

// Spreads a grid of items over the block's threads. Each thread keeps one column and steps down it.
// `start(row, column)` returns a function, which is called with each row offset from `row`.
template <int rows, int columns, int threads, class Start>
__device__ __forceinline__ void for_each_in_block(Start start) {
  constexpr int rows_per_pass = threads > columns ? threads / columns : 1;
#pragma unroll
  for (int first = 0; first < columns; first += threads) {
    const unsigned item = first + threadIdx.x;
    if (item >= rows_per_pass * columns) continue;
    const int row = rows_per_pass > 1 ? item / columns : 0;
    const auto visit = start(row, item - row * columns);
#pragma unroll
    for (int offset = 0; offset < rows; offset += rows_per_pass) {
      if (offset + rows_per_pass <= rows || row + offset < rows) visit(offset);
    }
  }
}

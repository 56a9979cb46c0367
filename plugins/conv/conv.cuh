// What every convolution kernel knows of its problem. layout.py supplies the macros and `Shape`.
//
// Images are [batch, *size, channels] and weights [out, *kernel, in / groups]. Channels and windows
// are compiled in. Batch and image sizes are arguments, so a new size costs no compile.
#pragma once

#include <autotune/copy.cuh>
#include <autotune/divide.cuh>
#include <autotune/numeric.cuh>
#include <autotune/overlap.cuh>
#include <autotune/vector.cuh>

using namespace autotune;

using Element = DTYPE;
using Sum = Wide<Element>;
// Unsigned, so that an offset into the padding wraps round, and adding a tap's brings it back.
using Index = INDEX;

enum class Pass { forward, data_gradient, weight_gradient };
constexpr Pass pass = Pass::PASS;

constexpr int axes = RANK;
constexpr int groups = GROUPS;
constexpr int in_channels = IN_CHANNELS, group_inputs = in_channels / groups;
constexpr int out_channels = OUT_CHANNELS, group_outputs = out_channels / groups;

struct Window {
  int kernel, stride, padding, dilation;
  int common;  // the greatest common divisor of stride and dilation
};

__host__ __device__ constexpr Window window(int axis) {
  constexpr Window windows[] = WINDOWS;
  return windows[axis];
}

constexpr int taps = window(0).kernel * window(1).kernel * (axes > 2 ? window(axes - 1).kernel : 1);

struct Shape {
  int in_size[axes], out_size[axes];
  Divisor steps[axes];  // the output's size; for the data gradient, the input's in strides
  Index count;          // those steps, over all axes and images
  unsigned left_head, right_head;  // the bytes of each factor to prefetch
};

// The tiles that cover each image, for kernels over two axes.
struct Tiles {
  Divisor down, across;
  Index count;  // over all images
};

struct Operands {
  // Forward, x and weight; for the data gradient, grad and weight; for the other, grad and x.
  const Element *left, *right;
  const Element *bias, *residual;
  Element* out;
};

__device__ __forceinline__ bool within(int coordinate, int size) {
  return unsigned(coordinate) < unsigned(size);
}

// Hides how a value was made. The compiler then adds constants to it for free, as part of each
// address, where it would otherwise mix them into that arithmetic and repeat it.
template <class Integer>
__device__ __forceinline__ Integer opaque(Integer value) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(Integer) == 4) asm volatile("" : "+r"(value));
  if constexpr (sizeof(Integer) == 8) asm volatile("" : "+l"(value));
#endif
  return value;
}

template <class Value>
__device__ __forceinline__ Value* shared_at(unsigned byte) {
  extern __shared__ uint4 shared[];
  return reinterpret_cast<Value*>(reinterpret_cast<char*>(shared) + byte);
}

// Covers a grid of items with the block's threads, each of which keeps its column and steps down.
// `start(row, column)` returns the function to call with each distance below that row.
template <int rows, int columns, int threads, class Start>
__device__ __forceinline__ void sweep(Start start) {
  constexpr int rows_a_turn = threads > columns ? threads / columns : 1;
#pragma unroll
  for (int first = 0; first < columns; first += threads) {
    const unsigned item = first + threadIdx.x;
    if (item >= rows_a_turn * columns) continue;
    const int row = rows_a_turn > 1 ? item / columns : 0;
    const auto visit = start(row, item - row * columns);
#pragma unroll
    for (int down = 0; down < rows; down += rows_a_turn) {
      if (down + rows_a_turn <= rows || row + down < rows) visit(down);
    }
  }
}

// Waits for the kernel before this one, with the start of both factors already on its way.
__device__ __forceinline__ void await_operands(const Operands& operands, const Shape& shape) {
  constexpr unsigned most_blocks = 128;  // all in the first wave
  const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  if (block < most_blocks && threadIdx.x == 0) {
    const unsigned blocks = max(min(gridDim.x * gridDim.y * gridDim.z, most_blocks), 1u);
    const auto fetch_share = [&](const Element* factor, unsigned bytes) {
      const unsigned share = (bytes / blocks + 128) / 128 * 128, first = min(block * share, bytes);
      prefetch(reinterpret_cast<const char*>(factor) + first, min(share, bytes - first));
    };
    fetch_share(operands.left, shape.left_head);
    fetch_share(operands.right, shape.right_head);
  }
  await_previous_kernel();
}

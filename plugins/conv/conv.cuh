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

// Has the grid's warps ask the L2 for the start of a tensor, a piece each in turn.
__device__ __forceinline__ void prefetch_start(const Element* tensor, unsigned bytes) {
  constexpr unsigned piece = 2048;
  const size_t blocks = size_t(gridDim.x) * gridDim.y * gridDim.z;
  const size_t block = (size_t(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
#pragma unroll 1
  for (size_t at = (threadIdx.x / 32 * blocks + block) * piece; at < bytes;
       at += blocks * ceil_div(blockDim.x, 32) * piece) {
    prefetch(reinterpret_cast<const char*>(tensor) + at, min(bytes - unsigned(at), piece));
  }
}

// Waits for the kernel before this one, with the first of both factors already on their way.
__device__ __forceinline__ void await_operands(const Operands& operands, const Shape& shape) {
  if (threadIdx.x % 32 == 0) {
    prefetch_start(operands.left, shape.left_head);
    prefetch_start(operands.right, shape.right_head);
  }
  await_previous_kernel();
}

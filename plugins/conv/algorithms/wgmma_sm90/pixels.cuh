// How both wgmma kernels number the pixels that the TMA's im2col loads step through. pixels.py
// builds the matching tensor maps.
#pragma once

#include <autotune/tma.cuh>
#include <autotune/wgmma.cuh>

#include "../../common/geometry.cuh"

// A row of shared memory holds this many input channels of one pixel.
constexpr int row_channels = ROW_BYTES / sizeof(Element);

// Pixels are numbered row by row through images of this size. It is the output's size, or with a
// halo the size of the input with its padding on one side.
struct PixelGrid {
  Divisor width, height;
  unsigned pixels;  // in the whole batch
};

struct Pixel {
  int x, y, image;

  __device__ __forceinline__ Pixel(const PixelGrid& grid, unsigned number) {
    x = take_coordinate(number, grid.width);
    y = take_coordinate(number, grid.height);
    image = number;
  }

  // The corner of the pixel's window in the input.
  __device__ __forceinline__ int left() const { return x * window(1).stride - window(1).padding; }
  __device__ __forceinline__ int top() const { return y * window(0).stride - window(0).padding; }

  // The pixel's flat index in the output tensor.
  __device__ __forceinline__ Index in_output(const Shape& shape) const {
    return (Index(image) * shape.out_size[0] + y) * shape.out_size[1] + x;
  }
};

// A tap's offset from the corner of the window.
__device__ constexpr int tap_x(int tap) { return tap % window(1).kernel * window(1).dilation; }
__device__ constexpr int tap_y(int tap) { return tap / window(1).kernel * window(0).dilation; }

// The start of dynamic shared memory, rounded up to the period of the TMA's swizzle.
__device__ __forceinline__ unsigned stages_base() {
  constexpr unsigned period = 1024;
  return (shared_window_offset(shared_at<char>(0)) + period - 1) / period * period;
}

template <class Value>
__device__ __forceinline__ Value* shared_pointer(unsigned offset) {
  return static_cast<Value*>(__cvta_shared_to_generic(offset));
}

// A barrier over the block's first `threads` threads, which leaves the producers out.
template <int threads>
__device__ __forceinline__ void sync_consumers() {
  asm volatile("bar.sync 1, %0;" ::"n"(threads) : "memory");
}

// Equals `threadIdx.x / 32`, but the compiler knows that it is the same in all lanes.
__device__ __forceinline__ int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

// How both wgmma kernels number the pixels that the TMA steps through. pixels.py builds the
// matching tensor maps.
#pragma once

#include <autotune/tma.cuh>

#include "stencil.cuh"

// A row of shared memory holds this many source channels of one pixel. The TMA fills what is past
// the last channel with zeros.
constexpr int row_channels = ROW_BYTES / sizeof(Element);

// Pixels are numbered row by row through images of this size. It is the stencil's steps, and with a
// halo also the padding on one side.
struct PixelGrid {
  Divisor width, height;
  unsigned pixels;  // in the whole batch
};

struct Pixel {
  int number, x, y, image;

  __device__ __forceinline__ Pixel(const PixelGrid& grid, unsigned rest) : number(rest) {
    x = take_coordinate(rest, grid.width);
    y = take_coordinate(rest, grid.height);
    image = rest;
  }

  // The corner of the pixel's footprint in the source.
  __device__ __forceinline__ int left() const {
    return x * footprint(1).stride - footprint(1).padding;
  }
  __device__ __forceinline__ int top() const {
    return y * footprint(0).stride - footprint(0).padding;
  }

  // Loads the source from this pixel on, at one offset in the footprint. A pointwise layer's source
  // is a plain matrix.
  __device__ __forceinline__ void load_source(unsigned shared, const TensorMap& map, int channel,
                                              int dy, int dx, Barrier& done) const {
    if (POINTWISE) return tma_load(shared, map, {channel, number}, done);
    tma_load_im2col(shared, map, {channel, left(), top(), image}, dx, dy, done);
  }
};

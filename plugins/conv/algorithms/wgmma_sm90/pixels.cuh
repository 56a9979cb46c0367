// How forward.cu numbers the pixels that the TMA steps through. pixels.py builds the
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
  Divisor size[axes];
  unsigned pixels;  // in the whole batch
};

// A place in a tensor map over images, whose innermost axis comes first.
struct MapPlace {
  int at[axes + 2];

  __device__ __forceinline__ MapPlace(int image, const Coordinates& pixel, int channel) {
    at[0] = channel, at[axes + 1] = image;
#pragma unroll
    for (int axis = 0; axis < axes; ++axis) at[axes - axis] = pixel[axis];
  }
};

// Loads the pixels of an im2col map from `corner` on, each moved by `offsets`.
__device__ __forceinline__ void load_pixels(unsigned shared, const TensorMap& map, int channel,
                                            int image, const Coordinates& corner,
                                            const Coordinates& offsets, Barrier& done) {
  unsigned short moved_by[axes];
#pragma unroll
  for (int axis = 0; axis < axes; ++axis) moved_by[axes - 1 - axis] = offsets[axis];
  tma_load_im2col(shared, map, MapPlace(image, corner, channel).at, moved_by, done);
}

struct Pixel {
  int number, image;
  Coordinates at;

  __device__ __forceinline__ Pixel(const PixelGrid& grid, unsigned rest) : number(rest) {
#pragma unroll
    for (int axis = axes - 1; axis >= 0; --axis) at[axis] = take_coordinate(rest, grid.size[axis]);
    image = rest;
  }

  // The source's pixel at these offsets in the footprint.
  __device__ __forceinline__ Coordinates source(Coordinates offsets = {}) const {
#pragma unroll
    for (int axis = 0; axis < axes; ++axis) {
      offsets[axis] += at[axis] * footprint(axis).stride - footprint(axis).padding;
    }
    return offsets;
  }

  // Loads the source from this pixel on, at one offset in the footprint. A pointwise layer's source
  // is a plain matrix.
  __device__ __forceinline__ void load_source(unsigned shared, const TensorMap& map, int channel,
                                              const Coordinates& offsets, Barrier& done) const {
    if (POINTWISE) return tma_load(shared, map, {channel, number}, done);
    load_pixels(shared, map, channel, image, source(), offsets, done);
  }

  // The same for a tiled map, whose box has this pixel in its corner.
  __device__ __forceinline__ void load_source_box(unsigned shared, const TensorMap& map,
                                                  int channel, const Coordinates& offsets,
                                                  Barrier& done) const {
    tma_load(shared, map, MapPlace(image, source(offsets), channel).at, done);
  }
};

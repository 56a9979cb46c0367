// How threads lie over the destination, which is (images, depth, height, width, channels).
//
// A row is its width and channels, flattened. A thread has VECTOR consecutive elements of a row, in
// each of a tile's rows. So its stores are wide and a warp's are contiguous, even with 3 channels.
// All threads of a block have the same tile, and run on from one row into the next plane's.
//
// GROUP   divides the channels here, so one load's elements are of one pixel
// ALONG   whether the depth, the height and the width are resampled, or only copied
#pragma once

#include "elements.cuh"

enum Direction { depth, height, width };

__host__ __device__ constexpr bool resamples(Direction direction) {
  constexpr bool along[] = ALONG;
  return along[direction];
}

constexpr int most_rows = 64;

struct Shape {
  Axis axes[3];
  Divisor strip;    // The blocks that run side by side before the next tile starts.
  Divisor tiles;    // in the height
  Divisor vectors;  // in a row
  Divisor planes;   // in an image
  Divisor channels;
  Index items;  // images * planes * vectors
  Index row, source_row;
  Index gap, row_pitch;  // between the destination's pixels; from one of its rows to the next
  unsigned rows, tile_rows, source_width, source_rows, source_planes;
  unsigned head;  // How much of the source to prefetch while the previous kernel drains.
  bool aligned;   // Whether every row is whole, aligned vectors.
};

// A group's place in its row.
struct Column {
  int pixel;
  Index channel;
};

struct Tile {
  const Shape& shape;
  int top, rows, plane;
  Index image, element;
  bool active;

  __device__ __forceinline__ Tile(const Shape& shape) : shape(shape) {
    unsigned block = blockIdx.x;
    const int in_strip = take_coordinate(block, shape.strip);
    top = take_coordinate(block, shape.tiles) * shape.tile_rows;
    rows = min(shape.tile_rows, shape.rows - top);
    image = (Index(block) * shape.strip.value + in_strip) * blockDim.x + threadIdx.x;
    active = image < shape.items;
    element = Index(take_coordinate(image, shape.vectors)) * VECTOR;
    plane = take_coordinate(image, shape.planes);
  }

  // A group past the row's end repeats the last one.
  __device__ __forceinline__ Column column(int group) const {
    Index rest = group ? min(element + group * GROUP, shape.row - GROUP) : element;
    if (!resamples(width)) return {0, rest};
    const int channel = take_coordinate(rest, shape.channels);
    return {int(rest), Index(channel)};
  }

  // The offset of one of this image's planes in the source.
  __device__ __forceinline__ Index source_plane(unsigned number) const {
    return (image * shape.source_planes + number) * shape.source_rows * shape.source_row;
  }

  __device__ __forceinline__ Destination* first_row(Destination* destination) const {
    const size_t rows_before = (size_t(image) * shape.planes.value + plane) * shape.rows + top;
    return destination + rows_before * shape.row_pitch + (element + column(0).pixel * shape.gap);
  }

  template <class Value>
  __device__ __forceinline__ void write(Destination* at,
                                        const Vector<Value, VECTOR>& values) const {
    Vector<Destination, VECTOR> whole;
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) whole[i] = stored(values[i]);
    if (groups == 1 || shape.aligned) return store(at, whole);
#pragma unroll
    for (int first = 0; first < VECTOR; first += GROUP) {
      Vector<Destination, GROUP> part;
#pragma unroll
      for (int i = 0; i < GROUP; ++i) part[i] = whole[first + i];
      if (element + first < shape.row) store(at + first, part);
    }
  }
};

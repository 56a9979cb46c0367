// What both kernels for the weight gradient share: a tile of output pixels in shared memory, and
// the block's last reduction. They supply these macros:
//
//   CHANNELS, PIXEL_PITCH    the block's channels, and the elements from pixel to pixel
//   TILE_HEIGHT, TILE_WIDTH  the output pixels of a tile
//   COPY_VECTOR              the elements in one copy to shared memory
//   THREADS                  the block's size
//
// A stage of shared memory holds the patch of input and then the gradient, each as
// [rows, pitch, PIXEL_PITCH]. The pitches are odd, which keeps rows in distinct banks.
#pragma once

#include "../../common/geometry.cuh"

__host__ __device__ constexpr int span(Window w, int outputs) {
  return (outputs - 1) * w.stride + (w.kernel - 1) * w.dilation + 1;
}

constexpr Window window_y = window(0), window_x = window(1);
constexpr int patch_height = span(window_y, TILE_HEIGHT), patch_width = span(window_x, TILE_WIDTH);
constexpr int patch_pitch = (patch_width | 1) * PIXEL_PITCH;
constexpr int grad_pitch = (TILE_WIDTH | 1) * PIXEL_PITCH;
constexpr int patch_size = patch_height * patch_pitch;
constexpr int stage_bytes =
    ceil_div((patch_size + TILE_HEIGHT * grad_pitch) * sizeof(Element), 16) * 16;
constexpr int block_weights = CHANNELS * taps;

struct Corner {
  int x, y;
  Index image;

  __device__ __forceinline__ Corner(const Tiles& tiles, Index tile) : image(tile) {
    x = take_coordinate(image, tiles.along_x) * TILE_WIDTH;
    y = take_coordinate(image, tiles.along_y) * TILE_HEIGHT;
  }
};

// Starts to copy the block's channels of a rectangle of pixels, with zeros outside the image.
template <int height, int width>
__device__ __forceinline__ void load_pixels(Element* to, const Element* from, const int* size,
                                            int channels, Index image, int top, int left) {
  constexpr int copies = CHANNELS / COPY_VECTOR, pitch = (width | 1) * PIXEL_PITCH;
  const Index row_pitch = Index(size[1]) * channels;
  for_each_in_block<height, width * copies, THREADS>([&](int row, unsigned copy) {
    const int column = copy / copies, in_block = copy % copies * COPY_VECTOR;
    const int channel = blockIdx.x * CHANNELS + in_block;
    const Index first =
        ((image * size[0] + top + row) * size[1] + left + column) * channels + channel;
    const bool exists = within(left + column, size[1]) & channel < channels;
    Element* place = to + row * pitch + column * PIXEL_PITCH + in_block;
    return [=](int below) {
      copy_async<COPY_VECTOR>(place + below * pitch, from + Index(first + below * row_pitch),
                              exists & within(top + row + below, size[0]));
    };
  });
}

// Starts to copy a tile, if there is one of that number, as one group of copies.
__device__ __forceinline__ void load_tile(const Operands& operands, const Shape& shape,
                                          const Tiles& tiles, int channels, Index tile, int stage) {
  if (tile < tiles.count) {
    const Corner at(tiles, tile);
    Element* patch = shared_at<Element>(stage * stage_bytes);
    load_pixels<patch_height, patch_width>(patch, operands.b, shape.in_size, channels, at.image,
                                           at.y * window_y.stride - window_y.padding,
                                           at.x * window_x.stride - window_x.padding);
    load_pixels<TILE_HEIGHT, TILE_WIDTH>(patch + patch_size, operands.a, shape.out_size, channels,
                                         at.image, at.y, at.x);
  }
  commit_copies();
}

// Adds up shared memory, which is [parts, CHANNELS, taps], and writes `mended(weight, total)`.
template <int parts, class Mend>
__device__ __forceinline__ void write_weights(const Operands& operands, const Partials& partials,
                                              Mend mended) {
  for (int weight = threadIdx.x; weight < block_weights; weight += THREADS) {
    const Index offset = Index(blockIdx.x) * block_weights + weight;
    if (offset >= partials.outputs) break;
    Vector<Accumulator, 1> total = {};
#pragma unroll
    for (int part = 0; part < parts; ++part) {
      total[0] += shared_at<Accumulator>(0)[part * block_weights + weight];
    }
    total[0] = mended(weight, total[0]);
    gridDim.z > 1 ? write_result<true>(operands, partials, offset, 0, total)
                  : write_result<false>(operands, partials, offset, 0, total);
  }
}

// What both patch kernels share: a tile of output pixels, and its epilogue.
//
// The filters are permuted in shared memory, so that each lane accumulates consecutive channels.
#pragma once

#include "../../common/simt_mma.cuh"

constexpr Window window_y = window(axes - 2), window_x = window(axes - 1);
constexpr int patch_height =
    (TILE_HEIGHT - 1) * window_y.stride + (window_y.kernel - 1) * window_y.dilation + 1;

// A lane's vector of consecutive output channels spans this many 8-column fragments.
constexpr int vector_fragments = TILE_N == 16 ? 2 : 8 / sizeof(Element);

__device__ __forceinline__ int channel_of_column(unsigned column) {
  const int fragment = column / 8, lane = column % 8 / 2;
  return (fragment / vector_fragments * 4 + lane) * 2 * vector_fragments +
         fragment % vector_fragments * 2 + column % 2;
}

// With three axes, each plane of the output counts as an image.
struct TileOrigin {
  int x, y;
  Index image;

  __device__ __forceinline__ TileOrigin(const Tiles& tiles, Index index) : image(index) {
    x = take_coordinate(image, tiles.along_x) * TILE_WIDTH;
    y = take_coordinate(image, tiles.along_y) * TILE_HEIGHT;
  }

  // The flat index of one of the tile's output pixels, and whether the image has it.
  __device__ __forceinline__ bool locate(const Shape& shape, int pixel, Index& flat) const {
    const int row = y + pixel / TILE_WIDTH, column = x + pixel % TILE_WIDTH;
    const int height = shape.out_size[axes - 2], width = shape.out_size[axes - 1];
    flat = (image * height + row) * width + column;
    return row < height && column < width;
  }
};

// Writes a thread's share of a tile: TILE_N / 4 channels in each of `rows` rows of the GEMM.
// `pixel_of(row)` is a row's place in the tile.
template <int rows>
struct TileWriter {
  static constexpr int row_accumulators = TILE_N / 4;

  const Operands& operands;
  const Shape& shape;
  int group, first_channel;

  __device__ __forceinline__ auto affine() const {
    return affine_table<TILE_N>(operands, group * group_outputs + first_channel,
                                (group + 1) * group_outputs);
  }

  __device__ __forceinline__ int channel_of(int accumulator) const {
    return first_channel +
           channel_of_column(accumulator / 2 * 8 + threadIdx.x % 4 * 2 + accumulator % 2);
  }

  // `accumulator(row, i)` is the i-th of a row. Returns their sum, which shows any NaN among them.
  template <class PixelOf, class AccumulatorOf>
  __device__ __forceinline__ float write(const TileOrigin& origin, PixelOf pixel_of,
                                         AccumulatorOf accumulator) const {
    const int base = group * group_outputs;
    float checksum = 0;
#pragma unroll
    for (int first = 0; first < row_accumulators; first += OUT_VECTOR) {
      const int channel = channel_of(first);
      if (group_outputs % TILE_N != 0 && channel >= group_outputs) continue;
      const auto loaded = affine().template at<OUT_VECTOR>(base + channel);
#pragma unroll
      for (int row = 0; row < rows; ++row) {
        Vector<float, OUT_VECTOR> acc;
#pragma unroll
        for (int i = 0; i < OUT_VECTOR; ++i) checksum += acc[i] = accumulator(row, first + i);
        Index pixel;
        const bool inside = origin.locate(shape, pixel_of(row), pixel);
        write_output(operands, loaded, acc,
                     {base + channel, pixel * out_channels + base + channel, inside});
      }
    }
    return checksum;
  }

  // Writes the same outputs again, from plain multiply-adds.
  template <class PixelOf>
  __device__ __forceinline__ void recompute(const TileOrigin& origin, PixelOf pixel_of) const {
    const Gemm gemm(operands, shape, group, 0);
#pragma unroll 1
    for (int item = 0; item < rows * row_accumulators; ++item) {
      const int channel = channel_of(item % row_accumulators), base = group * group_outputs;
      Index pixel;
      if (!origin.locate(shape, pixel_of(item / row_accumulators), pixel)) continue;
      if (channel >= group_outputs) continue;
      const float accumulator = simt_dot(gemm, pixel, channel, {0, gemm.k});
      write_output<1>(operands, {accumulator},
                      {base + channel, pixel * out_channels + base + channel});
    }
  }
};

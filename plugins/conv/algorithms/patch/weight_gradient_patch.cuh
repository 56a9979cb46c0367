// The tiles of weight_gradient.cu, and the patch of its thin operand B under two of them.
#pragma once

#include "../../common/channels.cuh"
#include "../../common/geometry.cuh"

constexpr int threads = 32 * WARPS_N * WARPS_K, tile_pixels = TILE_HEIGHT * TILE_WIDTH;
constexpr int a_channels = SWAP ? in_channels : out_channels;
constexpr int b_channels = SWAP ? out_channels : in_channels;

// The window on B, counted from the last axis. If B is the gradient, its taps are in reverse.
__host__ __device__ constexpr Window window_on_b(int from_last) {
  if (from_last >= axes) return {1, 1, 0, 1};
  Window w = window(axes - 1 - from_last);
  if (SWAP) w.padding = (w.kernel - 1) * w.dilation - w.padding;
  return w;
}

__host__ __device__ constexpr int span(Window w, int pixels) {
  return (pixels - 1) * w.stride + (w.kernel - 1) * w.dilation + 1;
}

constexpr Window window_x = window_on_b(0), window_y = window_on_b(1), window_z = window_on_b(2);
constexpr int patch_width = span(window_x, TILE_WIDTH), patch_height = span(window_y, TILE_HEIGHT);
constexpr int patch_words = window_z.kernel * PLANE_PITCH;

struct Tap {
  int x, y, z;

  __device__ __forceinline__ explicit Tap(unsigned tap)
      : x(tap % window_x.kernel),
        y(tap / window_x.kernel % window_y.kernel),
        z(tap / window_x.kernel / window_y.kernel) {}
};

// A word of the patch is at the sum of these two.
__device__ __forceinline__ int pixel_word(unsigned pixel) {
  return pixel / TILE_WIDTH * window_y.stride * ROW_PITCH +
         pixel % TILE_WIDTH * window_x.stride * b_channels;
}

__device__ __forceinline__ int column_word(unsigned n) {
  const Tap tap(n / b_channels);
  return tap.z * PLANE_PITCH + tap.y * window_y.dilation * ROW_PITCH +
         tap.x * window_x.dilation * b_channels + n % b_channels;
}

// Where a tile starts in A. `Tiles` counts the planes of all images as images.
struct Origin {
  int x, y, z;
  Index image;
  bool exists;

  Origin() = default;
  __device__ __forceinline__ Origin(const Shape& shape, const Tiles& tiles, Index tile)
      : image(tile), exists(tile < tiles.count) {
    x = take_coordinate(image, tiles.along_x) * TILE_WIDTH;
    y = take_coordinate(image, tiles.along_y) * TILE_HEIGHT;
    z = axes > 2 ? take_coordinate(image, shape.grid[0]) : 0;
  }

  __device__ __forceinline__ bool locate_a(const Shape& shape, unsigned pixel, Index& flat) const {
    return locate(SWAP ? shape.in_size : shape.out_size, z, y + pixel / TILE_WIDTH,
                  x + pixel % TILE_WIDTH, flat);
  }

  // Finds a pixel of the tile's patch, which has a plane for each tap along z.
  __device__ __forceinline__ bool locate_b(const Shape& shape, int plane, int row, int column,
                                           Index& flat) const {
    return locate(SWAP ? shape.out_size : shape.in_size,
                  z * window_z.stride - window_z.padding + plane * window_z.dilation,
                  y * window_y.stride - window_y.padding + row,
                  x * window_x.stride - window_x.padding + column, flat);
  }

 private:
  __device__ __forceinline__ bool locate(const int (&size)[axes], int at_z, int at_y, int at_x,
                                         Index& flat) const {
    const int depth = axes > 2 ? size[0] : 1, height = size[axes - 2], width = size[axes - 1];
    flat = ((image * depth + at_z) * height + at_y) * width + at_x;
    return exists & (axes == 2 || within(at_z, depth)) & within(at_y, height) & within(at_x, width);
  }
};

// A thread's share of a patch, on its way from global to shared memory.
struct Patch {
  static constexpr int rows = window_z.kernel * patch_height;
  static constexpr int row_vectors = patch_width * b_channels / B_VECTOR;
  static constexpr int rows_per_pass = threads > row_vectors ? threads / row_vectors : 1;
  static constexpr int passes = ceil_div(rows, rows_per_pass),
                       runs = ceil_div(row_vectors, threads);

  Vector<unsigned short, B_VECTOR> held[runs * passes][2];

  // Each thread keeps a column, and steps down it.
  template <class Visit>
  __device__ __forceinline__ void for_each_vector(Visit visit) const {
#pragma unroll
    for (int i = 0; i < runs * passes; ++i) {
      const unsigned item = i / passes * threads + threadIdx.x;
      const unsigned first_row = rows_per_pass > 1 ? item / row_vectors : 0;
      const unsigned row = first_row + i % passes * rows_per_pass;
      visit(i, item < rows_per_pass * row_vectors && row < rows, axes > 2 ? row / patch_height : 0,
            axes > 2 ? row % patch_height : row, (item - first_row * row_vectors) * B_VECTOR);
    }
  }

  __device__ __forceinline__ void load(const Element* b, const Shape& shape, const Tiles& tiles,
                                       Index first_tile) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Origin origin(shape, tiles, first_tile + half);
      for_each_vector([&](int i, bool wanted, int plane, int row, unsigned element) {
        Index pixel;
        wanted &= origin.locate_b(shape, plane, row, element / b_channels, pixel);
        const Element* from = b + Index(pixel * b_channels + element % b_channels);
        held[i][half] = {};
        if (wanted) held[i][half] = ::load<B_VECTOR>(reinterpret_cast<const unsigned short*>(from));
      });
    }
  }

  __device__ __forceinline__ void store_to(unsigned* words) const {
    for_each_vector([&](int i, bool wanted, int plane, int row, unsigned element) {
      Vector<unsigned, B_VECTOR> pairs;
#pragma unroll
      for (int j = 0; j < B_VECTOR; ++j) pairs[j] = held[i][0][j] | unsigned(held[i][1][j]) << 16;
      if (wanted) store(words + plane * PLANE_PITCH + row * ROW_PITCH + element, pairs);
    });
  }
};

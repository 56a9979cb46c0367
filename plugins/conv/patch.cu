// Forward convolution over few channels, on tensor cores, with each input read once.
//
// A block keeps TILE_N whole filters in shared memory, and walks over tiles of TILE_HEIGHT by
// TILE_WIDTH output pixels. The patch of input under the next tile arrives, in copies of VECTOR
// elements, while this one is computed. Each of WARPS warps takes an equal run of a tile's pixels,
// and reads their windows in place.
//
// Depth is counted in 32-bit words, and a pixel's channels are padded to whole words only, so three
// floats cost three terms. Filters are so ordered that a lane ends up with consecutive channels,
// which it writes OUT_VECTOR at a time.
#include "sums.cuh"
#include "tensor_core.cuh"

constexpr Window down = window(0), across = window(1);
constexpr int threads = 32 * WARPS;
constexpr int warp_pixels = TILE_HEIGHT * TILE_WIDTH / WARPS;

constexpr int per_word = 4 / sizeof(Element);
constexpr int pixel_words = ceil_div(group_inputs, per_word);
constexpr int words_a_copy = ceil_div(VECTOR, per_word);
constexpr int depth_words = taps * pixel_words, steps = ceil_div(depth_words, 8);

// `load_matrices` reads 16-byte rows, and is quickest when they are an odd number of rows apart.
constexpr bool whole_rows = pixel_words % 4 == 0;
constexpr int pixel_pitch = whole_rows ? pixel_words | 4 : pixel_words;
constexpr int filter_pitch = 8 * steps + 4;

constexpr int patch_height =
    (TILE_HEIGHT - 1) * down.stride + (down.kernel - 1) * down.dilation + 1;
constexpr int patch_width =
    (TILE_WIDTH - 1) * across.stride + (across.kernel - 1) * across.dilation + 1;
constexpr int patch_words = ceil_div(patch_height * patch_width * pixel_pitch, 4) * 4;

// A lane's run of channels comes from this many of the warp's 8-column fragments.
constexpr int run_fragments = TILE_N == 16 ? 2 : 2 * per_word, run_channels = 2 * run_fragments;

using Tile = WarpTile<warp_pixels / 16, TILE_N / 8>;

__device__ __forceinline__ int channel_of_column(int column) {
  const int fragment = column / 8, lane = column % 8 / 2;
  return (fragment / run_fragments * 4 + lane) * run_channels + fragment % run_fragments * 2 +
         column % 2;
}

// Fills `count` copies' worth of shared memory. `find(copy, to, from)` says where each goes, where
// its pixel or tap starts, and whether there is one. Halves that are not aligned go one by one.
template <int count, class Find>
__device__ __forceinline__ void fill(Find find) {
  constexpr int copies_a_pixel = pixel_words / words_a_copy;
#pragma unroll 16
  for (int turn = 0; turn < ceil_div(count, threads); ++turn) {
    const unsigned copy = turn * threads + threadIdx.x;
    const int word = copy % copies_a_pixel * words_a_copy, channel = word * per_word;
    unsigned* to;
    const Element* from;
    const bool exists = find(copy / copies_a_pixel, to, from), in_range = copy < count;
    Element* target = reinterpret_cast<Element*>(to + word);
    if constexpr (VECTOR >= per_word) {
      if (in_range) copy_async<VECTOR>(target, from + channel, exists);
    } else {
      Vector<Element, 2> pair = {};
      if (in_range && exists) pair[0] = from[channel];
      if (in_range && exists && channel + 1 < group_inputs) pair[1] = from[channel + 1];
      if (in_range) store(target, pair);
    }
  }
}

__device__ __forceinline__ void fetch_filters(unsigned* filters, const Element* weights,
                                              int first) {
  fill<TILE_N * depth_words / words_a_copy>([&](unsigned item, auto& to, auto& from) {
    const int column = item / taps, tap = item % taps, channel = first + channel_of_column(column);
    to = filters + column * filter_pitch + tap * pixel_words;
    from = weights + (Index(channel) * taps + tap) * group_inputs;
    return channel < group_outputs;
  });
  // Each filter ends in zeros: up to a whole step, and four words more that stand in for pixels.
  constexpr int tail = filter_pitch - depth_words;
  for (int item = threadIdx.x; item < TILE_N * tail; item += threads) {
    filters[item / tail * filter_pitch + depth_words + item % tail] = 0;
  }
}

struct Corner {
  int x, y;
  Index image;

  __device__ __forceinline__ Corner(const Tiles& tiles, Index index) : image(index) {
    x = take_coordinate(image, tiles.across) * TILE_WIDTH;
    y = take_coordinate(image, tiles.down) * TILE_HEIGHT;
  }

  // The flat index of one of the tile's output pixels, and whether the image has it.
  __device__ __forceinline__ bool locate(const Shape& shape, int pixel, Index& flat) const {
    const int row = y + pixel / TILE_WIDTH, column = x + pixel % TILE_WIDTH;
    flat = (image * shape.out_size[0] + row) * shape.out_size[1] + column;
    return row < shape.out_size[0] && column < shape.out_size[1];
  }
};

__device__ __forceinline__ void fetch_patch(unsigned* patch, const Element* x, const Shape& shape,
                                            const Corner& corner) {
  constexpr int pixels = patch_height * patch_width;
  fill<pixels * pixel_words / words_a_copy>([&](unsigned pixel, auto& to, auto& from) {
    const int row = corner.y * down.stride - down.padding + pixel / patch_width;
    const int column = corner.x * across.stride - across.padding + pixel % patch_width;
    to = patch + pixel * pixel_pitch;
    from = x + ((corner.image * shape.in_size[0] + row) * shape.in_size[1] + column) * in_channels;
    return within(row, shape.in_size[0]) && within(column, shape.in_size[1]);
  });
}

__device__ __forceinline__ int window_offset(unsigned pixel) {
  return (pixel / TILE_WIDTH * down.stride * patch_width + pixel % TILE_WIDTH * across.stride) *
         pixel_pitch;
}

__device__ __forceinline__ int word_offset(unsigned word) {
  constexpr int row_words = across.kernel * pixel_words;
  const unsigned in_row = word % row_words;
  const int gap = across.dilation * pixel_pitch - pixel_words;
  return word / row_words * down.dilation * patch_width * pixel_pitch + in_row +
         in_row / pixel_words * gap;
}

__device__ __forceinline__ void multiply(Tile& tile, const unsigned* patch,
                                         const unsigned* filters) {
  const int lane = lane_index(), first_pixel = threadIdx.x / 32 * warp_pixels;
  const auto read = [&](int step, Tile::Lefts& lefts, Tile::Rights& rights) {
    // A zero weight would not cancel an infinite input, so words past the depth read as zeros.
    const auto at = [&](int pixel, int word) {
      const bool past = depth_words % 8 != 0 && step == steps - 1 && 8 * step + word >= depth_words;
      return past ? filters + 8 * steps
                  : patch + window_offset(first_pixel + pixel) + word_offset(8 * step + word);
    };
#pragma unroll
    for (int i = 0; i < warp_pixels / 16; ++i) {
      if constexpr (whole_rows) {
        lefts[i] = load_matrices(at(16 * i + lane % 16, lane / 16 * 4));
      } else {
#pragma unroll
        for (int w = 0; w < 4; ++w) {
          lefts[i][w] = *at(16 * i + w % 2 * 8 + lane / 4, w / 2 * 4 + lane % 4);
        }
      }
    }
#pragma unroll
    for (int j = 0; j < TILE_N / 16; ++j) {
      const unsigned* row = filters + (16 * j + lane % 16) * filter_pitch + lane / 16 * 4;
      set_pair(rights, j, load_matrices(row + 8 * step));
    }
  };

  constexpr int run = 4, whole_runs = steps / run, unrolled = steps <= 40 ? 10 : 2;
#pragma unroll unrolled
  for (int first = 0; first < whole_runs * run; first += run) {
    tile.add<run>([&](int step, auto&... fragments) { read(first + step, fragments...); });
  }
  if constexpr (steps % run != 0) {
    tile.add<steps % run>(
        [&](int step, auto&... fragments) { read(whole_runs * run + step, fragments...); });
  }
}

__device__ __forceinline__ void write_tile(const Operands& operands, const Shape& shape,
                                           const Corner& corner, int group, int first_channel,
                                           const Tile& tile) {
  const int first_pixel = threadIdx.x / 32 * warp_pixels + lane_index() / 4;
  const auto channel_of = [&](int sum) {
    return first_channel + channel_of_column(sum / 2 * 8 + lane_index() % 4 * 2 + sum % 2);
  };
  constexpr int row_sums = TILE_N / 4, rows = warp_pixels / 8;
  const int base = group * group_outputs;

  float checksum = 0;
#pragma unroll
  for (int first = 0; first < row_sums; first += OUT_VECTOR) {
    const int channel = channel_of(first);
    if (group_outputs % TILE_N != 0 && channel >= group_outputs) continue;
    const Epilogue<OUT_VECTOR> epilogue(operands, base + channel);
#pragma unroll
    for (int row = 0; row < rows; ++row) {
      Vector<float, OUT_VECTOR> sums;
#pragma unroll
      for (int i = 0; i < OUT_VECTOR; ++i) {
        sums[i] = tile.sums[row / 2][(first + i) / 2][row % 2 * 2 + (first + i) % 2];
        checksum += sums[i];
      }
      Index pixel;
      if (corner.locate(shape, first_pixel + 8 * row, pixel)) {
        epilogue.write(pixel * out_channels + base + channel, sums);
      }
    }
  }
  if (!needs_repair(checksum)) return;

  const Product product(operands, shape, group, 0);
#pragma unroll 1
  for (int item = 0; item < rows * row_sums; ++item) {
    const int channel = channel_of(item % row_sums);
    Index pixel;
    if (!corner.locate(shape, first_pixel + item / row_sums * 8, pixel)) continue;
    if (channel >= group_outputs) continue;
    const float sum = plain_sum(product, pixel, channel, {0, product.depth});
    Epilogue<1>(operands, base + channel).write(pixel * out_channels + base + channel, {sum});
  }
}

extern "C" __global__ void __launch_bounds__(threads, RESIDENT)
    conv_patch(Operands operands, Shape shape, Tiles tiles) {
  extern __shared__ uint4 shared[];
  unsigned* filters = reinterpret_cast<unsigned*>(shared);
  unsigned* patches = filters + TILE_N * filter_pitch;  // two, unless a block has only one tile

  constexpr int channel_tiles = ceil_div(group_outputs, TILE_N);
  const int group = blockIdx.y / channel_tiles, first_channel = blockIdx.y % channel_tiles * TILE_N;
  const Element* x = operands.left + group * group_inputs;

  await_operands(operands, shape);
  fetch_patch(patches, x, shape, Corner(tiles, blockIdx.x));
  fetch_filters(filters, operands.right + group * group_outputs * filter_size, first_channel);

  int current = 0;
#pragma unroll 1
  for (Index index = blockIdx.x; index < tiles.count; index += gridDim.x, current ^= 1) {
    commit_copies();
    await_copies();
    __syncthreads();  // this patch has arrived, and every warp is done with the one before
    if (index + gridDim.x < tiles.count) {
      fetch_patch(patches + (current ^ 1) * patch_words, x, shape,
                  Corner(tiles, index + gridDim.x));
    }
    Tile tile;
    multiply(tile, patches + current * patch_words, filters);
    write_tile(operands, shape, Corner(tiles, index), group, first_channel, tile);
  }
}

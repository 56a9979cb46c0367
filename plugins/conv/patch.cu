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

__device__ __forceinline__ int channel_of_column(unsigned column) {
  const int fragment = column / 8, lane = column % 8 / 2;
  return (fragment / run_fragments * 4 + lane) * run_channels + fragment % run_fragments * 2 +
         column % 2;
}

constexpr int copies_a_pixel = pixel_words / words_a_copy;

// Copies some of a pixel's or a tap's channels. Halves that are not aligned go one by one. Filters,
// which all blocks read, are `cached` in the L1.
template <bool cached = false>
__device__ __forceinline__ void copy_channels(unsigned* to, const Element* from, int channel,
                                              bool exists) {
  if constexpr (VECTOR >= per_word) {
    copy_async<VECTOR, cached>(reinterpret_cast<Element*>(to), from, exists);
  } else {
    const unsigned short* halves = reinterpret_cast<const unsigned short*>(from);
    const unsigned low = exists ? halves[0] : 0;
    const unsigned high = exists && channel + 1 < group_inputs ? halves[1] : 0;
    *to = low | high << 16;
  }
}

__device__ __forceinline__ unsigned* words_at(unsigned word) {
  return shared_at<unsigned>(opaque(4 * word));
}

__device__ __forceinline__ void fetch_filters(const Element* weights, int first_channel) {
  sweep<TILE_N, taps * copies_a_pixel, threads>([&](int column, unsigned copy) {
    const int channel = copy % copies_a_pixel * words_a_copy * per_word;
    unsigned* to = words_at(column * filter_pitch + copy * words_a_copy);
    const Element* from = weights + opaque<Index>(first_channel * filter_size +
                                                  copy / copies_a_pixel * group_inputs + channel);
    return [=](int down) {
      const int filter = channel_of_column(column + down);
      copy_channels<true>(to + down * filter_pitch, from + filter * filter_size, channel,
                          group_outputs % TILE_N == 0 || first_channel + filter < group_outputs);
    };
  });
  // Each filter ends in zeros: up to a whole step, and four words more that stand in for pixels.
  constexpr int tail = filter_pitch - depth_words;
  for (unsigned item = threadIdx.x; item < TILE_N * tail; item += threads) {
    *words_at(item / tail * filter_pitch + depth_words + item % tail) = 0;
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

__device__ __forceinline__ void fetch_patch(unsigned patch, const Element* x, const Shape& shape,
                                            const Corner& corner) {
  const int height = shape.in_size[0], width = shape.in_size[1];
  sweep<patch_height, patch_width * copies_a_pixel, threads>([&](int row, unsigned copy) {
    const int column = copy / copies_a_pixel, word = copy % copies_a_pixel * words_a_copy;
    const int in_y = corner.y * down.stride - down.padding + row;
    const int in_x = corner.x * across.stride - across.padding + column;
    unsigned* to = words_at(patch + (row * patch_width + column) * pixel_pitch + word);
    const Index pixel = (corner.image * height + in_y) * width + in_x;
    const Index from = opaque<Index>(pixel * in_channels + word * per_word);
    return [=](int below) {
      copy_channels(to + below * patch_width * pixel_pitch,
                    x + Index(from + Index(width) * in_channels * below), word * per_word,
                    within(in_y + below, height) & within(in_x, width));
    };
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

__device__ __forceinline__ void multiply(Tile& tile, unsigned patch) {
  constexpr bool unrolled = steps * warp_pixels * TILE_N * (TRIPLE ? 3 : 1) <= 256 * 128;
  const int lane = opaque(threadIdx.x) % 32;
  const int lane_pixel = threadIdx.x / 32 * warp_pixels + (whole_rows ? lane % 16 : lane / 4);
  const int lane_word = whole_rows ? lane / 16 * 4 : lane % 4, last_lane_word = whole_rows ? 4 : 3;
  const unsigned* window = words_at(patch + window_offset(lane_pixel) + lane_word);
  const Quarter part = quarter<false>(lane / 8);
  const unsigned* filters = words_at((part.line + lane % 8) * filter_pitch + part.term / per_word);

  const auto at = [&](int pixel, int word, bool last) {
    // Where all lanes' words are consecutive in the patch, the offset is a constant.
    const bool linear = word_offset(word + last_lane_word) - word_offset(word) == last_lane_word;
    const int offset =
        unrolled && linear ? word_offset(word) : word_offset(word + lane_word) - lane_word;
    // A zero weight would not cancel an infinite input, so words past the depth read as zeros.
    const bool past = depth_words % 8 != 0 && last && word + lane_word >= depth_words;
    return past ? shared_at<unsigned>(4 * 8 * steps) : window + offset + window_offset(pixel);
  };
  const auto read = [&](int step, Tile::Lefts& lefts, Tile::Rights& rights) {
#pragma unroll
    for (int i = 0; i < warp_pixels / 16; ++i) {
      if constexpr (whole_rows) {
        lefts[i] = load_matrices(at(16 * i, 8 * step, step == steps - 1));
      } else {
#pragma unroll
        for (int w = 0; w < 4; ++w) {
          lefts[i][w] = *at(16 * i + w % 2 * 8, 8 * step + w / 2 * 4, step == steps - 1);
        }
      }
    }
#pragma unroll
    for (int j = 0; j < TILE_N / 16; ++j) {
      set_pair(rights, j, load_matrices(filters + 16 * j * filter_pitch + 8 * step));
    }
  };

  constexpr int run = 4, last_run = (steps - 1) / run * run, copies = unrolled ? steps : 1;
#pragma unroll copies
  for (int first = 0; first < last_run; first += run) {
    tile.add<run>([&](int step, auto&... fragments) { read(first + step, fragments...); });
  }
  tile.add<steps - last_run>(
      [&](int step, auto&... fragments) { read(last_run + step, fragments...); });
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
      const bool inside = corner.locate(shape, first_pixel + 8 * row, pixel);
      epilogue.write(pixel * out_channels + base + channel, sums, inside);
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
  constexpr unsigned patches = TILE_N * filter_pitch;  // two, unless a block has only one tile
  constexpr int channel_tiles = ceil_div(group_outputs, TILE_N);
  const int group = blockIdx.y / channel_tiles, first_channel = blockIdx.y % channel_tiles * TILE_N;
  const Element* x = operands.left + group * group_inputs;

  await_operands(operands, shape);
  fetch_patch(patches, x, shape, Corner(tiles, blockIdx.x));
  fetch_filters(operands.right + group * group_outputs * filter_size, first_channel);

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
    multiply(tile, patches + current * patch_words);
    write_tile(operands, shape, Corner(tiles, index), group, first_channel, tile);
  }
}

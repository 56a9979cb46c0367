// The patch algorithm: the forward pass over few channels on `mma.sync`, with each input read once.
//
// A persistent block keeps whole filters, which are B, in shared memory, and takes tiles of output
// pixels in turn. The patch of input under the next tile is copied while this tile is computed.
// Each warp takes an equal share of the tile's pixels, and loads A from their windows in the patch.
//
// Shared memory holds the filters as [TILE_N, filter_pitch], then up to two patches as
// [patch_height, patch_width, pixel_pitch]. K is counted in 32-bit words, and a pixel's channels
// are padded to whole words only, so three floats add three to K.
//
//   TILE_HEIGHT, TILE_WIDTH  the output pixels of a tile
//   TILE_N                   the filters of a block
//   WARPS                    the block's size
//   VECTOR, OUT_VECTOR       the elements in one copy, and in one store
//   TF32X3                   3xTF32, as in warp_mma.cuh
//   RESIDENT                 the blocks that must fit on a multiprocessor
#include "../../common/warp_mma.cuh"
#include "tile.cuh"

constexpr int threads = 32 * WARPS;
constexpr int warp_pixels = TILE_HEIGHT * TILE_WIDTH / WARPS;

constexpr int per_word = 4 / sizeof(Element);
constexpr int pixel_words = ceil_div(group_inputs, per_word);
constexpr int words_per_copy = ceil_div(VECTOR, per_word);
constexpr int k_words = taps * pixel_words, k_steps = ceil_div(k_words, 8);

// `load_matrices` reads 16-byte rows, and is quickest when they are an odd number of rows apart.
constexpr bool uses_ldmatrix = pixel_words % 4 == 0;
constexpr int pixel_pitch = uses_ldmatrix ? pixel_words | 4 : pixel_words;
constexpr int filter_pitch = 8 * k_steps + 4;

constexpr int patch_width =
    (TILE_WIDTH - 1) * window_x.stride + (window_x.kernel - 1) * window_x.dilation + 1;
constexpr int patch_words = ceil_div(patch_height * patch_width * pixel_pitch, 4) * 4;

using Tile = WarpTile<warp_pixels / 16, TILE_N / 8>;

constexpr int copies_per_pixel = pixel_words / words_per_copy;

// Copies one vector of a pixel's or a tap's channels. Unaligned 16-bit elements are copied one by
// one. Filters are `cached` in the L1, because all blocks read them.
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

__device__ __forceinline__ void load_filters(const Element* weights, int first_channel) {
  for_each_in_block<TILE_N, taps * copies_per_pixel, threads>([&](int column, unsigned copy) {
    const int channel = copy % copies_per_pixel * words_per_copy * per_word;
    unsigned* to = words_at(column * filter_pitch + copy * words_per_copy);
    const Element* from = weights + opaque<Index>(first_channel * filter_size +
                                                  copy / copies_per_pixel * group_inputs + channel);
    return [=](int below) {
      const int filter = channel_of_column(column + below);
      copy_channels<true>(to + below * filter_pitch, from + filter * filter_size, channel,
                          group_outputs % TILE_N == 0 || first_channel + filter < group_outputs);
    };
  });
  // Each filter is padded with zeros to a whole MMA, and by four more words, which the mainloop
  // reads in place of inputs past the end of K.
  constexpr int tail = filter_pitch - k_words;
  for (unsigned item = threadIdx.x; item < TILE_N * tail; item += threads) {
    *words_at(item / tail * filter_pitch + k_words + item % tail) = 0;
  }
}

__device__ __forceinline__ void load_patch(unsigned patch, const Element* x, const Shape& shape,
                                           const TileOrigin& origin) {
  const int height = shape.in_size[0], width = shape.in_size[1];
  for_each_in_block<patch_height, patch_width * copies_per_pixel, threads>(
      [&](int row, unsigned copy) {
        const int column = copy / copies_per_pixel, word = copy % copies_per_pixel * words_per_copy;
        const int in_y = origin.y * window_y.stride - window_y.padding + row;
        const int in_x = origin.x * window_x.stride - window_x.padding + column;
        unsigned* to = words_at(patch + (row * patch_width + column) * pixel_pitch + word);
        const Index pixel = (origin.image * height + in_y) * width + in_x;
        const Index from = opaque<Index>(pixel * input_pitch + word * per_word);
        return [=](int below) {
          copy_channels(to + below * patch_width * pixel_pitch,
                        x + Index(from + Index(width) * input_pitch * below), word * per_word,
                        within(in_y + below, height) & within(in_x, width));
        };
      });
}

__device__ __forceinline__ int window_offset(unsigned pixel) {
  return (pixel / TILE_WIDTH * window_y.stride * patch_width +
          pixel % TILE_WIDTH * window_x.stride) *
         pixel_pitch;
}

__device__ __forceinline__ int word_offset(unsigned word) {
  constexpr int row_words = window_x.kernel * pixel_words;
  const unsigned in_row = word % row_words;
  const int gap = window_x.dilation * pixel_pitch - pixel_words;
  return word / row_words * window_y.dilation * patch_width * pixel_pitch + in_row +
         in_row / pixel_words * gap;
}

__device__ __forceinline__ void mainloop(Tile& tile, unsigned patch) {
  constexpr bool unrolled = k_steps * warp_pixels * TILE_N * (TF32X3 ? 3 : 1) <= 256 * 128;
  const int lane = opaque(threadIdx.x) % 32;
  const int lane_pixel = threadIdx.x / 32 * warp_pixels + (uses_ldmatrix ? lane % 16 : lane / 4);
  const int lane_word = uses_ldmatrix ? lane / 16 * 4 : lane % 4,
            last_lane_word = uses_ldmatrix ? 4 : 3;
  const unsigned* window = words_at(patch + window_offset(lane_pixel) + lane_word);
  const auto part = gemm::quarter<Element, false>(lane / 8);
  const unsigned* filters = words_at((part.mn + lane % 8) * filter_pitch + part.k / per_word);

  const auto at = [&](int pixel, int word, bool last) {
    // Where all lanes' words are consecutive in the patch, the offset is a constant.
    const bool linear = word_offset(word + last_lane_word) - word_offset(word) == last_lane_word;
    const int offset =
        unrolled && linear ? word_offset(word) : word_offset(word + lane_word) - lane_word;
    // A zero weight would not cancel an infinite input, so A reads as zero past the end of K.
    const bool past = k_words % 8 != 0 && last && word + lane_word >= k_words;
    return past ? shared_at<unsigned>(4 * 8 * k_steps) : window + offset + window_offset(pixel);
  };
  const auto load_fragments = [&](int step, Tile::FragmentsA& a, Tile::FragmentsB& b) {
#pragma unroll
    for (int i = 0; i < warp_pixels / 16; ++i) {
      if constexpr (uses_ldmatrix) {
        a[i] = load_matrices(at(16 * i, 8 * step, step == k_steps - 1));
      } else {
#pragma unroll
        for (int w = 0; w < 4; ++w) {
          a[i][w] = *at(16 * i + w % 2 * 8, 8 * step + w / 2 * 4, step == k_steps - 1);
        }
      }
    }
#pragma unroll
    for (int j = 0; j < TILE_N / 16; ++j) {
      gemm::set_b_pair(b, j, load_matrices(filters + 16 * j * filter_pitch + 8 * step));
    }
  };

  constexpr int chunk = 4, last_chunk = (k_steps - 1) / chunk * chunk,
                unroll = unrolled ? k_steps : 1;
#pragma unroll unroll
  for (int first = 0; first < last_chunk; first += chunk) {
    tile.accumulate<chunk>(
        [&](int step, auto&... fragments) { load_fragments(first + step, fragments...); });
  }
  tile.accumulate<k_steps - last_chunk>(
      [&](int step, auto&... fragments) { load_fragments(last_chunk + step, fragments...); });
}

extern "C" __global__ void __launch_bounds__(threads, RESIDENT)
    conv_patch(Operands operands, Shape shape, Tiles tiles) {
  constexpr unsigned patches = TILE_N * filter_pitch;  // the word at which the patches start
  constexpr int channel_tiles = ceil_div(group_outputs, TILE_N);
  const int group = blockIdx.y / channel_tiles, first_channel = blockIdx.y % channel_tiles * TILE_N;
  const Element* x = operands.a + group * group_inputs;

  await_operands(operands, shape);
  load_patch(patches, x, shape, TileOrigin(tiles, blockIdx.x));
  load_filters(operands.b + group * group_outputs * filter_size, first_channel);
  const TileWriter<warp_pixels / 8> writer{operands, shape, group, first_channel};
  writer.affine().fill(threads);
  const auto pixel_of = [](int row) {
    return int(threadIdx.x / 32 * warp_pixels) + 8 * row + lane_index() / 4;
  };

  int current = 0;
#pragma unroll 1
  for (Index index = blockIdx.x; index < tiles.count; index += gridDim.x, current ^= 1) {
    commit_copies();
    await_copies();
    __syncthreads();  // this patch has arrived, and every warp is done with the previous one
    if (index + gridDim.x < tiles.count) {
      load_patch(patches + (current ^ 1) * patch_words, x, shape,
                 TileOrigin(tiles, index + gridDim.x));
    }
    Tile tile;
    mainloop(tile, patches + current * patch_words);
    const TileOrigin origin(tiles, index);
    const float checksum = writer.write(origin, pixel_of, [&](int row, int i) {
      return tile.acc[row / 2][i / 2][row % 2 * 2 + i % 2];
    });
    if (needs_recompute(checksum)) writer.recompute(origin, pixel_of);
  }
}

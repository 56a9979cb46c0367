// The forward pass on Hopper: wgmma, fed by the tensor memory accelerator.
//
// Blocks persist, and take tiles of TILE_N output channels by TEAMS * BANDS * 64 pixels in turn.
// Each of TEAMS warpgroups multiplies BANDS bands of 64 pixels. One more warp fills a ring of
// PIXEL_STAGES buffers with inputs, and another a ring of WEIGHT_STAGES with weights, ROW_BYTES of
// channels at a time. Weights that all fit in their ring are fetched once for all of a block's
// tiles.
//
// With HALO, pixels are numbered through the padded images, where each row's left padding is also
// the right padding of the row before. Every tap is then the same buffer a fixed number of pixels
// later, so an input is fetched once, not once for each tap. Sums that fall on padding are dropped.
#include <autotune/tma.cuh>

#include "epilogue.cuh"
#include "wgmma.cuh"

constexpr int tile_pixels = TEAMS * BANDS * 64;
constexpr int column_tiles = ceil_div(out_channels, TILE_N);
constexpr int row_channels = ROW_BYTES / sizeof(Element);
constexpr int taps_a_fetch = HALO ? taps : 1;
constexpr int fetches_a_row = taps / taps_a_fetch;
constexpr int fetches = in_channels / row_channels * fetches_a_row;
constexpr int weight_bytes = TILE_N * ROW_BYTES;
constexpr bool weights_stay = WEIGHT_STAGES == fetches * taps_a_fetch;
// The weights' map reorders output channels, so that each lane's sums come in runs of 16 bytes.
constexpr int run = 16 / sizeof(Element), quad_run = 4 * run;

// How pixels are numbered, and how many copies of what length fill one buffer of them.
struct Walk {
  Divisor across, down;
  unsigned pixels, tiles;
  unsigned copies, copy_bytes, buffer_bytes;
};

struct Pixel {
  int x, y, image;

  __device__ __forceinline__ Pixel(const Walk& walk, unsigned number) {
    x = take_coordinate(number, walk.across);
    y = take_coordinate(number, walk.down);
    image = number;
  }
};

__device__ constexpr int tap_x(int tap) { return tap % window(1).kernel * window(1).dilation; }
__device__ constexpr int tap_y(int tap) { return tap / window(1).kernel * window(0).dilation; }

using PixelRing = Ring<PIXEL_STAGES>;
using WeightRing = Ring<WEIGHT_STAGES>;
__shared__ PixelRing pixel_ring;
__shared__ WeightRing weight_ring;

__device__ __forceinline__ unsigned weight_buffer(unsigned stage) {
  constexpr unsigned period = 1024;  // of the widest swizzle
  const unsigned start = (shared_window_offset(shared_at<char>(0)) + period - 1) / period * period;
  return start + stage * weight_bytes;
}

__device__ __forceinline__ unsigned pixel_buffer(const Walk& walk, unsigned stage) {
  return weight_buffer(WEIGHT_STAGES) + stage * walk.buffer_bytes;
}

// The grid is a multiple of `column_tiles`, so a block keeps to one set of output channels.
__device__ __forceinline__ int first_channel() { return blockIdx.x % column_tiles * TILE_N; }

template <class Visit>
__device__ __forceinline__ void for_each_tile(const Walk& walk, Visit visit) {
#pragma unroll 1
  for (unsigned tile = blockIdx.x; tile < walk.tiles; tile += gridDim.x) {
    visit(tile / column_tiles * tile_pixels);
  }
}

// Each of the first lanes makes one of a buffer's copies.
__device__ __forceinline__ void fetch_pixels(const TensorMap& images, const Walk& walk) {
  const unsigned lane = threadIdx.x % 32;
  PixelRing::Turn turn;
  for_each_tile(walk, [&](unsigned first) {
    const Pixel start(walk, first + lane * (walk.copy_bytes / ROW_BYTES));
    const int x = start.x * window(1).stride - window(1).padding;
    const int y = start.y * window(0).stride - window(0).padding;
#pragma unroll 1
    for (int fetch = 0; fetch < fetches; ++fetch, turn.advance()) {
      const int channel = fetch / fetches_a_row * row_channels, tap = fetch % fetches_a_row;
      Barrier& full = pixel_ring.full[turn.stage];
      pixel_ring.await_room(turn);
      if (lane == 0) full.arrive_expecting(walk.copies * walk.copy_bytes);
      __syncwarp();
      if (lane < walk.copies) {
        copy_pixels(pixel_buffer(walk, turn.stage) + lane * walk.copy_bytes, images,
                    {channel, x, y, start.image}, tap_x(tap), tap_y(tap), full);
      }
    }
  });
}

__device__ __forceinline__ void fetch_weights(const TensorMap& weights, const Walk& walk) {
  WeightRing::Turn turn;
  const auto fetch_all = [&](unsigned) {
#pragma unroll 1
    for (int slice = 0; slice < fetches * taps_a_fetch; ++slice, turn.advance()) {
      const int term = slice % taps * in_channels + slice / taps * row_channels;
      Barrier& full = weight_ring.full[turn.stage];
      weight_ring.await_room(turn);
      full.arrive_expecting(weight_bytes);
      copy_box(weight_buffer(turn.stage), weights, {term, 0, 0, 0, first_channel() / quad_run},
               full);
    }
  };
  weights_stay ? fetch_all(0) : for_each_tile(walk, fetch_all);
}

struct Team {
  const int first_row = threadIdx.x / 128 * BANDS * 64;
  float sums[BANDS][TILE_N / 2];
  PixelRing::Turn pixels;
  WeightRing::Turn weights;

  // A buffer is released one slice late, so that the tensor cores always have a slice queued.
  __device__ __forceinline__ void multiply(const Walk& walk) {
    unsigned used_pixels, used_weights;
#pragma unroll 1
    for (int fetch = 0; fetch < fetches; ++fetch) {
      pixel_ring.await_data(pixels);
      const unsigned rows = pixel_buffer(walk, pixels.stage) + first_row * ROW_BYTES;
#pragma unroll
      for (int tap = 0; tap < taps_a_fetch; ++tap) {
        const bool later = fetch > 0 || tap > 0;
        weight_ring.await_data(weights);
        add_slice(rows + (tap_y(tap) * walk.across.value + tap_x(tap)) * ROW_BYTES, later);
        if (tap == 0 || !weights_stay) await_products<1>();
        if (later && tap == 0) pixel_ring.release(used_pixels);
        if (later && !weights_stay) weight_ring.release(used_weights);
        used_weights = weights.stage;
        weights.advance();
      }
      used_pixels = pixels.stage;
      pixels.advance();
    }
    await_products<0>();
    pixel_ring.release(used_pixels);
    weights_stay ? void(weights = {}) : weight_ring.release(used_weights);
#pragma unroll
    for (int i = 0; i < BANDS * TILE_N / 2; ++i) pin(sums[i % BANDS][i / BANDS]);
  }

  __device__ __forceinline__ void add_slice(unsigned rows, bool accumulate) {
    const auto left = swizzled_rows<ROW_BYTES>(rows);
    const auto right = swizzled_rows<ROW_BYTES>(weight_buffer(weights.stage));
    begin_products();
#pragma unroll
    for (int byte = 0; byte < ROW_BYTES; byte += 32) {
#pragma unroll
      for (int band = 0; band < BANDS; ++band) {
        multiply_add(sums[band], left + (band * 64 * ROW_BYTES + byte) / 16, right + byte / 16,
                     accumulate || byte > 0);
      }
    }
    commit_products();
  }

  __device__ __forceinline__ void write(const Operands& operands, const Shape& shape,
                                        const Walk& walk, unsigned first) const {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32 % 4;
#pragma unroll
    for (int row = 0; row < 2 * BANDS; ++row) {
      const int band = row / 2, half = row % 2;
      const unsigned number = first + first_row + band * 64 + warp * 16 + half * 8 + lane / 4;
      const Pixel at(walk, number);
      if (number >= walk.pixels || at.x >= shape.out_size[1] || at.y >= shape.out_size[0]) continue;
      const Index pixel = (Index(at.image) * shape.out_size[0] + at.y) * shape.out_size[1] + at.x;
#pragma unroll
      for (int column = 0; column < TILE_N; column += quad_run) {
        const int channel = first_channel() + column + lane % 4 * run;
        if (out_channels % TILE_N && channel >= out_channels) continue;
        Vector<float, run> values;
#pragma unroll
        for (int i = 0; i < run; ++i)
          values[i] = sums[band][column / 2 + i / 2 * 4 + half * 2 + i % 2];
        Epilogue<run>(operands, channel).write(pixel * out_channels + channel, values);
      }
    }
  }
};

extern "C" __global__ void __launch_bounds__(TEAMS * 128 + 64, RESIDENT)
    conv_hopper(const __grid_constant__ TensorMap images, const __grid_constant__ TensorMap weights,
                Operands operands, Shape shape, Walk walk) {
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);  // known to be uniform, unlike threadIdx
  if (threadIdx.x == TEAMS * 128) images.prefetch(), pixel_ring.start(4 * TEAMS);
  if (threadIdx.x == TEAMS * 128 + 32) weights.prefetch(), weight_ring.start(4 * TEAMS);
  publish_barriers();
  await_operands(operands, shape);

  if (warp < 4 * TEAMS) {
    Team team;
    for_each_tile(walk, [&](unsigned first) {
      team.multiply(walk);
      team.write(operands, shape, walk, first);
    });
  } else if (warp == 4 * TEAMS) {
    fetch_pixels(images, walk);
  } else if (threadIdx.x % 32 == 0) {
    fetch_weights(weights, walk);
  }
}

// The warps that fill the buffers of hopper.cu.
#pragma once

#include "tensor_core.cuh"
#include "walk.cuh"

constexpr int tile_pixels = TEAMS * BANDS * 64;
constexpr int column_tiles = ceil_div(out_channels, TILE_N);
constexpr int taps_a_fetch = HALO ? taps : 1;
constexpr int fetches_a_row = taps / taps_a_fetch;
constexpr int fetches = in_channels / row_channels * fetches_a_row / SPLIT;
constexpr int slices = fetches * taps_a_fetch;
constexpr int weight_bytes = TILE_N * ROW_BYTES;
constexpr int splitting_warps = TRIPLE ? 2 : 0;
// The weights' map reorders output channels, so that each lane's sums come in runs of 16 bytes.
constexpr int run = 16 / sizeof(Element), quad_run = 4 * run;

// The walk, its tiles, and how many copies of what length fill one buffer of pixels. A halo grows
// with the image's width, and the weights get the stages that it leaves room for.
struct Tiling : Walk {
  unsigned tiles;
  unsigned copies, copy_bytes, buffer_bytes;
  unsigned stages_left;

  __device__ __forceinline__ unsigned weight_stages() const {
    return HALO && !WEIGHTS_STAY ? stages_left : WEIGHT_STAGES;
  }
};

using PixelRing = Ring<PIXEL_STAGES>;
using WeightRing = Ring<WEIGHT_STAGES>;
__shared__ PixelRing pixel_ring;
__shared__ WeightRing weight_ring;
__shared__ Barrier weights_split[WEIGHT_STAGES];

// With TRIPLE, the weights' remainders follow them.
__device__ __forceinline__ unsigned weight_buffer(unsigned stage) {
  return first_buffer() + stage * weight_bytes * (TRIPLE ? 2 : 1);
}

__device__ __forceinline__ unsigned pixel_buffer(const Tiling& tiling, unsigned stage) {
  return weight_buffer(tiling.weight_stages()) + stage * tiling.buffer_bytes;
}

// The grid is a multiple of `column_tiles`, so a block keeps to one set of output channels.
__device__ __forceinline__ int first_channel() { return blockIdx.x % column_tiles * TILE_N; }

__device__ __forceinline__ int share_index() { return SPLIT > 1 ? blockIdx.y : 0; }

template <class Visit>
__device__ __forceinline__ void for_each_tile(const Tiling& tiling, Visit visit) {
#pragma unroll 1
  for (unsigned tile = blockIdx.x; tile < tiling.tiles; tile += gridDim.x) {
    visit(tile / column_tiles * tile_pixels);
  }
}

// Visits the slices of weights in the order that they pass through their ring.
template <class Visit>
__device__ __forceinline__ void for_each_slice(const Tiling& tiling, Visit visit) {
  WeightRing::Turn turn;
  const auto visit_all = [&](unsigned) {
#pragma unroll 1
    for (int slice = 0; slice < slices; ++slice, turn.advance(tiling.weight_stages())) {
      visit(share_index() * slices + slice, turn);
    }
  };
  WEIGHTS_STAY ? visit_all(0) : for_each_tile(tiling, visit_all);
}

// Each of the first lanes makes one of a buffer's copies.
__device__ __forceinline__ void fetch_pixels(const TensorMap& images, const Tiling& tiling) {
  const unsigned lane = lane_index();
  PixelRing::Turn turn;
  for_each_tile(tiling, [&](unsigned first) {
    const Pixel start(tiling, first + lane * (tiling.copy_bytes / ROW_BYTES));
#pragma unroll 1
    for (int count = 0; count < fetches; ++count, turn.advance()) {
      const int fetch = share_index() * fetches + count;
      const int channel = fetch / fetches_a_row * row_channels, tap = fetch % fetches_a_row;
      Barrier& full = pixel_ring.full[turn.stage];
      pixel_ring.await_room(turn);
      if (lane == 0) full.arrive_expecting(tiling.copies * tiling.copy_bytes);
      __syncwarp();
      if (lane < tiling.copies) {
        copy_pixels(pixel_buffer(tiling, turn.stage) + lane * tiling.copy_bytes, images,
                    {channel, start.left(), start.top(), start.image}, tap_x(tap), tap_y(tap),
                    full);
      }
    }
  });
}

__device__ __forceinline__ void fetch_weights(const TensorMap& weights, const Tiling& tiling) {
  for_each_slice(tiling, [&](int slice, WeightRing::Turn turn) {
    const int term = slice % taps * in_channels + slice / taps * row_channels;
    Barrier& full = weight_ring.full[turn.stage];
    weight_ring.await_room(turn);
    full.arrive_expecting(weight_bytes);
    copy_box(weight_buffer(turn.stage), weights, {term, 0, 0, 0, first_channel() / quad_run}, full);
  });
}

// Writes out what the tensor cores will cut from each weight when they read it as a TF32.
__device__ __forceinline__ void split_weights(const Tiling& tiling) {
  constexpr int threads = TRIPLE ? 32 * splitting_warps : 1;
  constexpr int turns = weight_bytes / 16 / threads, batch = turns < 8 ? turns : 8;
  for_each_slice(tiling, [&](int, WeightRing::Turn turn) {
    float* weights = in_shared_window<float>(weight_buffer(turn.stage)) + threadIdx.x % threads * 4;
    weight_ring.await_data(turn);
#pragma unroll
    for (int first = 0; first < turns; first += batch, weights += batch * threads * 4) {
      Vector<float, 4> values[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) values[i] = load<4>(weights + i * threads * 4);
#pragma unroll
      for (int i = 0; i < batch; ++i) {
#pragma unroll
        for (float& value : values[i].items) {
          value -= __uint_as_float(__float_as_uint(value) & 0xffffe000);
          value = __uint_as_float(round_to_tf32(value));
        }
        store(weights + weight_bytes / 4 + i * threads * 4, values[i]);
      }
    }
    publish_stores();
    __syncwarp();
    if (lane_index() == 0) weights_split[turn.stage].arrive();
  });
}

// The tile scheduler of forward.cu: which output tiles, and which part of K, a block takes.
#pragma once

#include "../../common/warp_mma.cuh"
#include "pixels.cuh"

constexpr int tile_m = CONSUMERS * M_BLOCKS * 64;
constexpr int n_tiles = ceil_div(out_channels, TILE_N);

// K runs over sets of `row_channels` channels, and within each over the taps. B is loaded once for
// each K-tile, and A once for each `taps_per_a_load` of them. The counts are for one block and
// tile.
constexpr int taps_per_a_load = HALO ? taps : 1;
constexpr int a_loads_per_channel_set = taps / taps_per_a_load;
constexpr int a_loads = in_channels / row_channels * a_loads_per_channel_set / K_SPLITS;
constexpr int k_tiles = a_loads * taps_per_a_load;

// What depends on the image's size, and so is an argument.
struct Tiling : PixelGrid {
  unsigned tiles;
  // A stage of A is filled by `a_copies` TMA loads. With a halo it grows with the image's width.
  unsigned a_copies, a_copy_bytes, a_stage_bytes;
  unsigned b_stages_that_fit;

  __device__ __forceinline__ unsigned b_stages() const {
    return HALO && !B_RESIDENT ? b_stages_that_fit : B_STAGES;
  }
};

// The grid is a multiple of `n_tiles`, so all of a block's tiles have the same output channels.
__device__ __forceinline__ int first_channel() { return blockIdx.x % n_tiles * TILE_N; }

__device__ __forceinline__ int k_split_index() { return K_SPLITS > 1 ? blockIdx.y : 0; }

// Calls `visit(first_pixel)` for each of the block's tiles. Producers and consumers all follow it.
template <class Visit>
__device__ __forceinline__ void for_each_tile(const Tiling& tiling, Visit visit) {
#pragma unroll 1
  for (unsigned tile = blockIdx.x; tile < tiling.tiles; tile += gridDim.x) {
    visit(tile / n_tiles * tile_m);
  }
}

// The tile scheduler of forward.cu: which output tiles, and which part of K, a block takes.
#pragma once

#include "../../common/warp_mma.cuh"
#include "pixels.cuh"

// Channels are cut into slabs, whose results depend only on their own sources. A slab is one group,
// or with DIAGONAL as many narrow groups as fill a tile.
struct Channels {
  int sources, results, slab_sources, slab_results;
  int sets;  // the K-tiles that one tap of a slab takes
};

// The sizes, and the part of a config that is an argument.
struct Tiling : PixelGrid {
  Channels channels;
  Divisor n_tiles, slab_n_tiles;
  unsigned m_tiles, m_tiles_at_once, consumers;
  // A stage of A is filled by `a_copies` TMA loads. With a halo it grows with the image's width.
  unsigned a_stages, a_copies, a_copy_bytes, a_stage_bytes;
  unsigned b_stages, b_fits;

  // Whether all of the block's B fits in its stages, and is loaded once for all tiles.
  __device__ __forceinline__ bool b_is_resident() const { return B_RESIDENT || !HALO && b_fits; }
};

// The grid is a multiple of `n_tiles`, so all of a block's tiles have the same result channels.
struct Columns {
  int slab, in_slab, first, count;

  __device__ __forceinline__ explicit Columns(const Tiling& tiling) {
    const Channels& channels = tiling.channels;
    unsigned block = blockIdx.x, n_tile = take_coordinate(block, tiling.n_tiles);
    in_slab = take_coordinate(n_tile, tiling.slab_n_tiles) * TILE_N;
    slab = n_tile;
    first = slab * channels.slab_results + in_slab;
    count = min(channels.slab_results - in_slab, channels.results - first);
  }
};

__device__ __forceinline__ int k_split_index() { return K_SPLITS > 1 ? blockIdx.y : 0; }

// One phase of an output tile. K runs over the channel sets, and within each over the taps. B is
// loaded for each K-tile, and A once for each `taps_per_a_load` of them.
struct Tile : Stencil {
  unsigned first_pixel;
  int channel_sets;

  __device__ __forceinline__ int taps_per_a_load() const { return HALO ? tap_count() : 1; }

  // The block's share. A K-split that does not divide K is padded with zeros.
  __device__ __forceinline__ int a_loads() const {
    return ceil_div(channel_sets * (HALO ? tap_count() > 0 : tap_count()), K_SPLITS);
  }

  __device__ __forceinline__ int k_tiles() const { return a_loads() * taps_per_a_load(); }
};

// A position along a tile's K. It counts, because a phase's number of taps is no constant.
struct KTile {
  int channel = 0, i = 0, j = 0;

  // The block's first K-tile.
  static __device__ __forceinline__ KTile first_of(const Tile& tile) {
    if (K_SPLITS == 1) return {};
    const int first = k_split_index() * tile.k_tiles(), tap = first % tile.tap_count();
    return {first / tile.tap_count() * row_channels, tap / tile.x.count, tap % tile.x.count};
  }

  __device__ __forceinline__ void advance(const Tile& tile) {
    if (taps > 1 && ++j < tile.x.count) return;
    j = 0;
    if (taps > 1 && ++i < tile.y.count) return;
    i = 0;
    channel += row_channels;
  }
};

template <class Visit>
__device__ __forceinline__ void for_each_phase(const Tiling& tiling, unsigned first_pixel,
                                               Visit visit) {
#pragma unroll 1
  for (int phase = 0; phase < PHASE_COUNT; ++phase) {
    visit(Tile{Stencil(PHASE_COUNT > 1 ? phase : 0), first_pixel,
               DIAGONAL ? 1 : tiling.channels.sets});
  }
}

// Calls `visit(tile)` for each of the block's tiles. Producers and consumers all follow it.
template <class Visit>
__device__ __forceinline__ void for_each_tile(const Tiling& tiling, Visit visit) {
#pragma unroll 1
  for (unsigned m_tile = blockIdx.x / tiling.n_tiles; m_tile < tiling.m_tiles;
       m_tile += tiling.m_tiles_at_once) {
    for_each_phase(tiling, m_tile * tiling.consumers * M_BLOCKS * 64, visit);
  }
}

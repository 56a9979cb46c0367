// The tile scheduler of forward.cu: which output tiles, and which part of K, a block takes.
#pragma once

#include <autotune/gemm/scheduler.cuh>
#include <autotune/gemm/split_k.cuh>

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
};

using SplitK = gemm::ClusterSplitK<K_SPLITS>;

struct KTile;

// One phase of an output tile. K runs over the channel sets, and within each over the taps. B is
// loaded for each K-tile, and with a halo A is loaded once for all taps.
struct Tile : Stencil, gemm::Work {
  using Position = KTile;
  static constexpr bool reuses_a = HALO;
  // The tap loop is unrolled unless its length differs between phases.
  static constexpr int unrolled = PHASE_COUNT == 1 ? taps : 1;

  unsigned first_pixel;
  int channel_sets;

  template <class Visit>
  static __device__ __forceinline__ void for_each(const Tiling& tiling, unsigned m_tile,
                                                  Visit visit) {
    const unsigned first_pixel = m_tile * tiling.consumers * M64_TILES * 64;
#pragma unroll 1
    for (int phase = 0; phase < PHASE_COUNT; ++phase) {
      visit(Tile{Stencil(PHASE_COUNT > 1 ? phase : 0),
                 {},
                 first_pixel,
                 DIAGONAL ? 1 : tiling.channels.sets});
    }
  }

  __device__ __forceinline__ int k_tiles_per_a_load() const { return HALO ? tap_count() : 1; }

  // These two are the block's share.
  __device__ __forceinline__ int k_end() const {
    return SplitK::share(channel_sets * (HALO ? tap_count() > 0 : tap_count()));
  }
  __device__ __forceinline__ int k_tiles() const { return k_end() * k_tiles_per_a_load(); }
};

// A position along a tile's K. It counts, because a phase's number of taps is no constant.
struct KTile {
  int channel = 0, i = 0, j = 0;

  // The block's first K-tile.
  static __device__ __forceinline__ KTile first_of(const Tile& tile) {
    if (K_SPLITS == 1) return {};
    const int first = SplitK::index() * tile.k_tiles(), tap = first % tile.tap_count();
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

using Scheduler = gemm::PersistentScheduler<Tiling, Tile>;

// The result channels of all of a block's tiles.
struct Columns {
  int slab, in_slab, first, count;

  __device__ __forceinline__ explicit Columns(const Tiling& tiling) {
    const Channels& channels = tiling.channels;
    unsigned n_tile = Scheduler{tiling}.n_tile();
    in_slab = take_coordinate(n_tile, tiling.slab_n_tiles) * TILE_N;
    slab = n_tile;
    first = slab * channels.slab_results + in_slab;
    count = min(channels.slab_results - in_slab, channels.results - first);
  }
};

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

// The axes from this one on share a stage of A among their taps.
constexpr int first_halo_axis = axes - HALO;
constexpr int halo_taps =
    (HALO > 0 ? window(axes - 1).kernel : 1) * (HALO > 1 ? window(axes - 2).kernel : 1);

// One phase of an output tile. K runs over the channel sets, and within each over the taps. B is
// loaded for each K-tile, and A once for all the taps of a halo.
struct Tile : Stencil, gemm::Work {
  using Position = KTile;
  static constexpr bool reuses_a = HALO > 0;
  // The tap loop is unrolled unless its length differs between phases.
  static constexpr int unrolled = PHASE_COUNT == 1 ? halo_taps : 1;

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

  __device__ __forceinline__ int k_tiles_per_a_load() const {
    return PHASE_COUNT == 1 ? halo_taps : tap_count(first_halo_axis);
  }

  // These two are the block's share.
  __device__ __forceinline__ int k_end() const {
    return SplitK::share(channel_sets * tap_count(0, first_halo_axis) * (k_tiles_per_a_load() > 0));
  }
  __device__ __forceinline__ int k_tiles() const { return k_end() * k_tiles_per_a_load(); }
};

// A position along a tile's K. It counts, because a phase's number of taps is no constant.
struct KTile {
  int channel = 0;
  Coordinates tap = {};

  // The block's first K-tile.
  static __device__ __forceinline__ KTile first_of(const Tile& tile) {
    KTile first;
    if (K_SPLITS == 1) return first;
    int rest = SplitK::index() * tile.k_tiles();
#pragma unroll
    for (int axis = axes - 1; axis >= 0; --axis) {
      first.tap[axis] = rest % tile.along[axis].count;
      rest /= tile.along[axis].count;
    }
    first.channel = rest * row_channels;
    return first;
  }

  // Moves on to the next tap along the axes before `end`, or else to the next channels.
  __device__ __forceinline__ void advance(const Tile& tile, int end = axes) {
    bool wraps = true;
#pragma unroll
    for (int axis = end - 1; axis >= 0; --axis) {
      if (window(axis).kernel == 1 || !wraps) continue;
      wraps = ++tap[axis] >= tile.along[axis].count;
      if (wraps) tap[axis] = 0;
    }
    if (wraps) channel += row_channels;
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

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
  unsigned tiles, consumers;
  // With SKIPS_PADDING, consecutive tiles are taken from so many `images` in turn.
  Divisor images;
  unsigned image_tiles;
  Coordinates source_size;
  // A stage of A is filled by `a_copies` TMA loads. The source's rows are `a_width` pixels apart.
  unsigned a_stages, a_copies, a_copy_bytes, a_stage_bytes, a_width;
  unsigned b_stages, b_fits;
#if PROLOGUE
  Divisor sample_pixels;
  unsigned table_bytes;
#endif
};

using SplitK = gemm::ClusterSplitK<K_SPLITS>;

// The result channels of a tile.
struct Columns {
  int slab, in_slab, first, count;

  __device__ __forceinline__ Columns(const Tiling& tiling, unsigned n_tile) {
    const Channels& channels = tiling.channels;
    in_slab = take_coordinate(n_tile, tiling.slab_n_tiles) * TILE_N;
    slab = n_tile;
    first = slab * channels.slab_results + in_slab;
    count = min(channels.slab_results - in_slab, channels.results - first);
  }
};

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

  unsigned first_pixel;  // or with BOXES, the number of the box
  Columns columns;
  int channel_sets;

  template <class Visit>
  static __device__ __forceinline__ void for_each(const Tiling& tiling, unsigned m_tile,
                                                  unsigned n_tile, Visit visit) {
    if (SKIPS_PADDING) {
      const unsigned image = take_coordinate(m_tile, tiling.images);
      m_tile += image * tiling.image_tiles;
    }
    const unsigned first_pixel = BOXES ? m_tile : m_tile * tiling.consumers * M64_TILES * 64;
#pragma unroll 1
    for (int phase = first_phase(); phase < PHASE_COUNT; phase += PHASE_COUNT > 1 ? gridDim.y : 1) {
      Tile tile{Stencil(PHASE_COUNT > 1 ? phase : 0),
                {},
                first_pixel,
                Columns(tiling, n_tile),
                DIAGONAL ? 1 : tiling.channels.sets};
      if (SKIPS_PADDING) tile.drop_taps_in_padding(tiling);
      visit(tile);
    }
  }

  // The blocks along the grid's y take the phases in turn, if there are several.
  static __device__ __forceinline__ int first_phase() { return PHASE_COUNT > 1 ? blockIdx.y : 0; }

  // The step for one of the tile's rows. In a box, each consumer has a strip 8 pixels wide.
  __device__ __forceinline__ Pixel pixel(const Tiling& tiling, unsigned row) const {
    if (!BOXES) return {tiling, first_pixel + row};
    constexpr unsigned strip = 64 * M64_TILES;
    Pixel box(tiling, first_pixel);
    box.at[axes - 2] = box.at[axes - 2] * (strip / 8) + row % strip / 8;
    box.at[axes - 1] = (box.at[axes - 1] * tiling.consumers + row / strip) * 8 + row % 8;
    return box;
  }

  // Narrows the taps of each axis to those that reach the source from some of the tile's steps. One
  // is always kept, so that the mainloop runs.
  __device__ __forceinline__ void drop_taps_in_padding(const Tiling& tiling) {
    const Pixel first = pixel(tiling, 0),
                last = pixel(tiling, tiling.consumers * M64_TILES * 64 - 1);
    const Coordinates low = first.source(), high = last.source();
    bool wraps = first.image != last.image;  // A run that wraps round an axis keeps all its taps.
#pragma unroll
    for (int axis = 0; axis < first_halo_axis; ++axis) {
      AxisTaps& kept = along[axis];
      const auto is_idle = [&](int tap) {
        const int offset = kept.offset(tap);
        const bool outside =
            high[axis] + offset < 0 || low[axis] + offset >= tiling.source_size[axis];
        return outside && !wraps && kept.count > 1;
      };
      while (is_idle(kept.count - 1)) --kept.count;
      while (is_idle(0)) kept.drop_first();
      wraps |= !BOXES && first.at[axis] != last.at[axis];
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

using Scheduler = gemm::PersistentScheduler<Tiling, Tile, CLUSTER_M>;

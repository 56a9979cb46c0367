// Tile schedulers: which output tiles, and which part of K, a block takes.
//
// A scheduler has `for_each(visit)`, which calls `visit(work)` for each piece of the block's work.
// Producers and consumers all follow it, and so agree on the order of the stages.
#pragma once

#include <autotune/divide.cuh>

namespace autotune::gemm {

// The defaults for a piece of work, which is one run of the mainloop. It must also have
// `k_end()`.
struct Work {
  // The stages of A are numbered from `k_first()` to `k_end()`. There must be at least one.
  static __device__ __forceinline__ int k_first() { return 0; }
  static __device__ __forceinline__ int k_stride() { return 1; }

  // A stage of A may serve several K-tiles, as a convolution's input serves all taps. B then has a
  // stage for each, and the loop over them is unrolled this many times.
  static constexpr bool reuses_a = false;
  static constexpr int unrolled = 1;
  __device__ __forceinline__ int k_tiles_per_a_load() const { return 1; }

  // Whether no work ever follows this one, so that its last stages need no release.
  static constexpr bool is_last = false;

  // Counts K-tiles for the loaders' `tile`. With `reuses_a` it restarts at each stage of A.
  struct Position {
    __device__ __forceinline__ void advance(const Work&) {}
  };
};

// Each block keeps one column of tiles, and steps down it. The grid's x is `m_tiles_at_once` times
// `n_tiles`, which are members of `Grid`, as is `m_tiles`. `Tile::for_each(grid, m_tile, visit)`
// gives the work of one output tile.
template <class Grid, class Tile>
struct PersistentScheduler {
  const Grid& grid;

  __device__ __forceinline__ unsigned n_tile() const {
    unsigned block = blockIdx.x;
    return take_coordinate(block, grid.n_tiles);
  }

  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
#pragma unroll 1
    for (unsigned m_tile = blockIdx.x / grid.n_tiles; m_tile < grid.m_tiles;
         m_tile += grid.m_tiles_at_once) {
      Tile::for_each(grid, m_tile, visit);
    }
  }

  // The work of any one tile, for an operand that is the same for all of them.
  template <class Visit>
  __device__ __forceinline__ void for_one_tile(Visit visit) const {
    Tile::for_each(grid, 0, visit);
  }
};

// Each block has one piece of work.
template <class Tile>
struct SingleTileScheduler {
  const Tile& tile;

  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
    visit(tile);
  }

  template <class Visit>
  __device__ __forceinline__ void for_one_tile(Visit visit) const {
    visit(tile);
  }
};

}  // namespace autotune::gemm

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

// The blocks along the grid's x take the tiles in turn, row by row. `Grid` has the number of
// `tiles`, and `n_tiles` in a row. If the grid is a multiple of that, each block keeps one column,
// and so one part of B. `Tile::for_each(grid, m_tile, n_tile, visit)` gives the work of one output
// tile.
//
// The `cluster_m` blocks of a cluster along x take consecutive tiles of one column, and so can
// share B. They count as one of the `tiles`, and the last of them may lie past the end.
template <class Grid, class Tile, int cluster_m = 1>
struct PersistentScheduler {
  const Grid& grid;

  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
#pragma unroll 1
    for (unsigned i = blockIdx.x / cluster_m; i < grid.tiles; i += gridDim.x / cluster_m) {
      for_tile(i, visit);
    }
  }

  // The work of the block's first tile, for an operand that is the same for all of them.
  template <class Visit>
  __device__ __forceinline__ void for_one_tile(Visit visit) const {
    for_tile(blockIdx.x / cluster_m, visit);
  }

 private:
  template <class Visit>
  __device__ __forceinline__ void for_tile(unsigned row, Visit visit) const {
    const unsigned n_tile = take_coordinate(row, grid.n_tiles);
    Tile::for_each(grid, row * cluster_m + blockIdx.x % cluster_m, n_tile, visit);
  }
};

// An order of the tiles of a batch of matrices. It runs down a group of a few rows of tiles, column
// by column, so that the tiles in flight share few rows of A and columns of B, which the L2 holds.
// With clusters, its tiles are those of whole clusters.
struct GroupedOrder {
  Divisor matrix_tiles, group_tiles;
  Divisor group_rows, last_rows;  // the rows of tiles in a whole group, and in one that is not
  unsigned whole_groups, tiles;
};

// The blocks along the grid's x take the tiles of a `GroupedOrder` in turn. A cluster along x takes
// `cluster_m` by `cluster_n` neighbours, of which some may lie past the edge. The work of one is
// `Tile::at(grid, matrix, m_tile, n_tile)`, and the order is `grid.order`.
template <class Grid, class Tile, int cluster_m = 1, int cluster_n = 1>
struct GroupedScheduler {
  static constexpr unsigned blocks = cluster_m * cluster_n;
  const Grid& grid;

  __device__ __forceinline__ Tile first_tile() const { return tile(blockIdx.x / blocks); }

  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
#pragma unroll 1
    for (unsigned i = blockIdx.x / blocks; i < grid.order.tiles; i += gridDim.x / blocks) {
      visit(tile(i));
    }
  }

  template <class Visit>
  __device__ __forceinline__ void for_one_tile(Visit visit) const {
    visit(first_tile());
  }

 private:
  __device__ __forceinline__ Tile tile(unsigned matrix) const {
    const GroupedOrder& order = grid.order;
    unsigned group = take_coordinate(matrix, order.matrix_tiles);
    unsigned column = take_coordinate(group, order.group_tiles);
    const Divisor rows = group < order.whole_groups ? order.group_rows : order.last_rows;
    const unsigned row = group * order.group_rows.value + take_coordinate(column, rows);
    return Tile::at(grid, matrix, row * cluster_m + blockIdx.x % cluster_m,
                    column * cluster_n + blockIdx.x % blocks / cluster_m);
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

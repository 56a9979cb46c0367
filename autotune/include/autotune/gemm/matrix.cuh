// The work, the loaders and the output of a product of plain matrices.
//
// A K-tile is 128 bytes of K. `Config` is a struct of the kernel's own, with:
//   Element, SplitK              the operands' type, and a `ClusterSplitK`
//   consumers, m64_tiles         the consumer warpgroups, and the tiles of 64 rows of each
//   tile_n, stages               a tile's columns, and the K-tiles in each pipeline
//   a_mn_major, b_mn_major       whether A's columns, or B's rows, are contiguous
// Shared memory holds the stages of A, and then those of B.
#pragma once

#include <autotune/gemm/accumulators.cuh>
#include <autotune/gemm/loader.cuh>

namespace autotune::gemm {

// A kernel's argument. The first three are for `PersistentScheduler`.
struct MatrixGrid {
  Divisor n_tiles;
  unsigned m_tiles, m_tiles_at_once;
  int m, n, k_tiles;
};

template <class Config>
struct MatrixTile : Work {
  static constexpr int tile_m = 64 * Config::consumers * Config::m64_tiles;
  int first_row, first_column, k_tiles;

  template <class Visit>
  static __device__ __forceinline__ void for_each(const MatrixGrid& grid, int m_tile, Visit visit) {
    const int n_tile = PersistentScheduler<MatrixGrid, MatrixTile>{grid}.n_tile();
    visit(MatrixTile{
        {}, m_tile * tile_m, n_tile * Config::tile_n, Config::SplitK::share(grid.k_tiles)});
  }

  __device__ __forceinline__ int k_end() const { return k_tiles; }
};

// The map has a swizzle of 128. A K-major one has the axes (K, M or N), and a K-tile of the whole
// tile for its box. An MN-major one has the axes (M or N, K), and a box of 64 by 64.
template <class Config, bool is_a>
struct MatrixLoader : Loader<MatrixLoader<Config, is_a>> {
  using Tile = MatrixTile<Config>;
  static constexpr bool is_mn_major = is_a ? Config::a_mn_major : Config::b_mn_major;
  static constexpr int size = is_a ? Tile::tile_m : Config::tile_n;
  static constexpr int tile_k = 128 / sizeof(typename Config::Element), box_bytes = 64 * 128;
  static_assert(is_mn_major ? size % 64 == 0 : size <= 256, "the tile must be whole boxes");

  const TensorMap& map;
  Pipeline<Config::stages>& ring;

  __device__ __forceinline__ auto& pipeline() const { return ring; }
  __device__ __forceinline__ unsigned stages() const { return Config::stages; }
  __device__ __forceinline__ unsigned load_bytes() const { return 128 * size; }
  __device__ __forceinline__ unsigned address(unsigned stage) const {
    return stages_base() + (is_a ? 0 : Config::stages * 128 * Tile::tile_m) + stage * load_bytes();
  }

  template <class Fill>
  __device__ __forceinline__ void for_each_stage(const Tile& tile, Fill fill) const {
    const int first = is_a ? tile.first_row : tile.first_column;
#pragma unroll 1
    for (int k_tile = 0; k_tile < tile.k_tiles; ++k_tile) {
      const int k = (Config::SplitK::index() * tile.k_tiles + k_tile) * tile_k;
      fill([&](unsigned stage, auto acquire) {
        Barrier& full = acquire();
        if constexpr (is_mn_major) {
#pragma unroll
          for (int box = 0; box < size / 64; ++box) {
            tma_load(address(stage) + box * box_bytes, map, {first + 64 * box, k}, full);
          }
        } else {
          tma_load(address(stage), map, {k, first}, full);
        }
      });
    }
  }

  __device__ __forceinline__ auto tile(unsigned stage, const Tile&, Work::Position) const {
    const unsigned start = address(stage) + (is_a ? 128 * warpgroup_row<Config::m64_tiles>() : 0);
    if constexpr (is_mn_major) {
      return MnMajorTile<128, box_bytes>{start};
    } else {
      return KMajorTile<128>{start};
    }
  }
};

// A tile of a row-major output, for `write_tile`. Its rows may be further apart than they are long,
// as those of a slice of columns are.
template <class Config>
struct MatrixOutput {
  using Index = size_t;

  const MatrixGrid& grid;
  const MatrixTile<Config>& tile;
  int row_pitch;

  __device__ __forceinline__ int first_column() const { return tile.first_column; }
  __device__ __forceinline__ int columns() const { return grid.n - tile.first_column; }
  __device__ __forceinline__ int pitch() const { return row_pitch; }
  __device__ __forceinline__ bool locate_row(int row, Index& found) const {
    found = tile.first_row + row;
    return tile.first_row + row < grid.m;
  }
};

}  // namespace autotune::gemm

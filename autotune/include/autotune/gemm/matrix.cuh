// The work, the loader and the output of a batch of products of plain matrices.
//
// A K-tile is 128 bytes of K. A stage holds one of A and then one of B.
#pragma once

#include <autotune/gemm/loader.cuh>
#include <autotune/gemm/split_k.cuh>

namespace autotune::gemm {

// A kernel's `Config` derives from this, and adds `Element`, `tile_m` and `tile_n`.
struct MatrixConfig {
  using SplitK = NoSplitK;
  using Index = unsigned long long;  // for an offset in the output
  static constexpr int max_stages = 16;
  // Whether A's columns, or B's rows, are contiguous. The tensor cores take 32-bit elements only
  // the other way, so a `Tf32Preparer` must then transpose them.
  static constexpr bool a_mn_major = false, b_mn_major = false;
  // The `cluster_m` blocks that share B each multicast a part of it, and likewise for A.
  static constexpr int cluster_m = 1, cluster_n = 1;
  // Whether a stage has room after B for its small parts, for 3xTF32.
  static constexpr bool has_small_parts = false;
};

// A kernel's argument. A batch has two axes, and the inner one comes first.
struct MatrixGrid {
  GroupedOrder order;
  int m, n, k_tiles;
  Divisor inner_batch;
  int a_batch_steps[2], b_batch_steps[2];  // 1, or 0 along an axis where the operand is broadcast
  // A stage may keep fewer rows of a K-major A than a tile has, if the matrix has no more. The MMAs
  // then read on past them, for rows that nobody writes.
  unsigned stages, a_rows;
  // If a block's tiles all have the same B, and a ring has whole tiles, each stage keeps its first.
  unsigned keeps_b;
};

template <class Config>
struct MatrixTile : Work {
  int matrix, first_row, first_column, k_tiles;

  static __device__ __forceinline__ MatrixTile at(const MatrixGrid& grid, int matrix, int m_tile,
                                                  int n_tile) {
    const int k_tiles = Config::SplitK::share(grid.k_tiles);
    return {{}, matrix, m_tile * Config::tile_m, n_tile * Config::tile_n, k_tiles};
  }

  __device__ __forceinline__ int k_end() const { return k_tiles; }
};

template <class Config>
using MatrixScheduler =
    GroupedScheduler<MatrixGrid, MatrixTile<Config>, Config::cluster_m, Config::cluster_n>;

template <class Config>
using MatrixPipeline = Pipeline<Config::max_stages, Config::cluster_m * Config::cluster_n>;

// One operand's K-tiles. The map's last two axes are the batch's. A K-major map begins with (K, M
// or N), and its box is a K-tile. An MN-major one begins with (M or N, K), and its box has
// `row_bytes` of a K-tile. The swizzle is `row_bytes`. Blocks that share the operand divide the
// box's second axis among them.
template <class Config, bool is_a>
struct MatrixOperand {
  static constexpr int itemsize = sizeof(typename Config::Element), tile_k = 128 / itemsize;
  static constexpr bool is_mn_major = is_a ? Config::a_mn_major : Config::b_mn_major;
  static constexpr int size = is_a ? Config::tile_m : Config::tile_n;
  static constexpr int sharers = is_a ? Config::cluster_n : Config::cluster_m;
  static constexpr int row_bytes = is_mn_major && size * itemsize % 128 ? 64 : 128;
  static constexpr int boxes = is_mn_major ? size * itemsize / row_bytes : 1;
  static constexpr int share_rows = (is_mn_major ? tile_k : size) / sharers;
  static constexpr int box_bytes = share_rows * sharers * row_bytes;
  static_assert(share_rows <= 256 && share_rows % 8 == 0, "a box must be whole swizzles");

  const TensorMap& map;
  int first, first_k, batch[2];

  __device__ __forceinline__ MatrixOperand(const TensorMap& map, const MatrixGrid& grid,
                                           const MatrixTile<Config>& tile)
      : map(map),
        first(is_a ? tile.first_row : tile.first_column),
        first_k(Config::SplitK::index() * tile.k_tiles * tile_k) {
    const int* steps = is_a ? grid.a_batch_steps : grid.b_batch_steps;
    unsigned outer = tile.matrix;
    batch[0] = take_coordinate(outer, grid.inner_batch) * steps[0];
    batch[1] = outer * steps[1];
  }

  __device__ __forceinline__ void load(unsigned address, int k_tile, Barrier& full) const {
    for_each_box(k_tile, share(), [&](int box, const int (&at)[4]) {
      const unsigned to = address + box * box_bytes + share() * share_rows * row_bytes;
      sharers > 1 ? tma_load(to, map, at, full, mask()) : tma_load(to, map, at, full);
    });
  }

  // Asks the L2 for the block's share of a K-tile.
  __device__ __forceinline__ void prefetch(int k_tile) const {
    for_each_box(k_tile, share(), [&](int, const int (&at)[4]) { tma_prefetch(map, at); });
  }

  // The operand tile from row or column `mn` of the K-tile at `address` on.
  static __device__ __forceinline__ auto tile(unsigned address, int mn = 0) {
    if constexpr (is_mn_major && itemsize == 2) {
      return MnMajorTile<row_bytes, box_bytes>{address + 128 * mn};
    } else {
      return KMajorTile<128>{address + 128 * mn};
    }
  }

 private:
  static __device__ __forceinline__ int rank_m() { return blockIdx.x % Config::cluster_m; }
  static __device__ __forceinline__ int rank_n() {
    return blockIdx.x / Config::cluster_m % Config::cluster_n;
  }
  static __device__ __forceinline__ int share() { return is_a ? rank_n() : rank_m(); }

  static __device__ __forceinline__ unsigned short mask() {
    unsigned bits = 0;
    for (int i = 0; i < sharers; ++i) bits |= 1 << (is_a ? i * Config::cluster_m : i);
    return bits << (is_a ? rank_m() : rank_n() * Config::cluster_m);
  }

  template <class Visit>
  __device__ __forceinline__ void for_each_box(int k_tile, int share, Visit visit) const {
    const int k = first_k + k_tile * tile_k, row = share * share_rows;
#pragma unroll
    for (int box = 0; box < boxes; ++box) {
      const int at[4] = {is_mn_major ? first + box * row_bytes / itemsize : k,
                         (is_mn_major ? k : first) + row, batch[0], batch[1]};
      visit(box, at);
    }
  }
};

// Loads both operands into one pipeline. To a mainloop it is A.
template <class Config>
struct MatrixLoader : Loader<MatrixLoader<Config>> {
  using Tile = MatrixTile<Config>;
  using A = MatrixOperand<Config, true>;
  using B = MatrixOperand<Config, false>;
  static constexpr int b_bytes = 128 * Config::tile_n;

  const TensorMap &a_map, &b_map;
  const MatrixGrid& grid;
  MatrixPipeline<Config>& ring;
  int first_row = 0;  // a consumer's, in the tile
  mutable bool has_b = false;

  __device__ __forceinline__ auto& pipeline() const { return ring; }
  __device__ __forceinline__ unsigned stages() const { return grid.stages; }
  __device__ __forceinline__ unsigned load_bytes() const {
    return 128 * grid.a_rows + !has_b * b_bytes;
  }
  __device__ __forceinline__ unsigned address(unsigned stage) const {
    return stages_base() + stage * (128 * grid.a_rows + (1 + Config::has_small_parts) * b_bytes);
  }
  __device__ __forceinline__ unsigned b_address(unsigned stage) const {
    return address(stage) + 128 * grid.a_rows;
  }

  template <class Fill>
  __device__ __forceinline__ void for_each_stage(const Tile& tile, Fill fill) const {
    const A a(a_map, grid, tile);
    const B b(b_map, grid, tile);
#pragma unroll 1
    for (int k_tile = 0; k_tile < tile.k_tiles; ++k_tile) {
      fill([&](unsigned stage, auto acquire) {
        Barrier& full = acquire();
        if (!has_b) b.load(b_address(stage), k_tile, full);
        a.load(address(stage), k_tile, full);
        if (stage + 1 == grid.stages) has_b = grid.keeps_b;
      });
    }
  }

  __device__ __forceinline__ auto tile(unsigned stage, const Tile&, Work::Position) const {
    return A::tile(address(stage), first_row);
  }
};

// B, as a mainloop finds it in the stages of a `MatrixLoader`.
template <class Config>
struct MatrixB : Loader<MatrixB<Config>> {
  static constexpr bool has_pipeline = false;
  MatrixLoader<Config> both;

  __device__ __forceinline__ auto tile(unsigned stage, const MatrixTile<Config>&,
                                       Work::Position) const {
    return MatrixLoader<Config>::B::tile(both.b_address(stage));
  }
};

// A tile of a row-major output, for `write_tile`. Its rows may be further apart than they are long,
// as those of a slice of columns are. A `StagedWriter` needs the map, with the axes (N, M, batch).
template <class Config>
struct MatrixOutput {
  using Index = typename Config::Index;

  const MatrixGrid& grid;
  const MatrixTile<Config>& tile;
  int row_pitch;
  const TensorMap* map = nullptr;

  // A cluster's tile may lie past the last column, and must still read from one that exists.
  __device__ __forceinline__ int first_column() const {
    return Config::cluster_n > 1 && columns() <= 0 ? 0 : tile.first_column;
  }
  __device__ __forceinline__ int columns() const { return grid.n - tile.first_column; }
  __device__ __forceinline__ int pitch() const { return row_pitch; }
  __device__ __forceinline__ bool locate_row(int row, Index& found) const {
    found = Index(tile.matrix) * grid.m + tile.first_row + row;
    return tile.first_row + row < grid.m;
  }

  __device__ __forceinline__ void store(unsigned shared, int row, int column) const {
    if (tile.first_row + row < grid.m && column < columns()) {
      tma_store(*map, shared, {tile.first_column + column, tile.first_row + row, tile.matrix});
    }
  }
};

}  // namespace autotune::gemm

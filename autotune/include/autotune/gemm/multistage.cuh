// The mainloop on `mma.sync`, from sm_80 and on the CPU. All threads both copy and multiply.
//
// K-tiles of A and B stream through a `cp.async` pipeline, and a stage of shared memory holds a
// tile of A and then one of B. At the end the accumulators take the place of the stages, so that
// an epilogue can write whole rows. Every order of addition is fixed.
//
// `Config` is a struct of the kernel's own, with:
//   Element, Index    the operands' type, and an unsigned type for offsets
//   tile_m, tile_n    the block's tile
//   warps_m, warps_n  the warps that cover the tile
//   warps_k           that many sets of warps divide each K-tile among them
//   k_steps           the MMAs along K that a warp takes of each K-tile
//   stages            the K-tiles in the pipeline. With 1, K must fit in one K-tile.
//   cluster           the blocks of a cluster that divide K among them
//   acc_pitch         the accumulators from one row to the next. Columns past it are dropped.
//   tf32x3            as in warp_mma.cuh
//   k_multiple        a number that is known to divide K
//
// A loader, such as `SwizzledLoader` or `PackedLoader`, has:
//   bytes                        its part of a stage
//   load_async(base, k, k_end)   starts to copy a K-tile to the byte `base`, with zeros past
//   `k_end` lane_origin(base, mn, k)     where this lane finds the fragments that start there in
//   the tile fragment(origin, mn, k)      loads 16 rows of A, or 16 columns of B, by an MMA's K
#pragma once

#include <autotune/block.cuh>
#include <autotune/cluster.cuh>
#include <autotune/copy.cuh>
#include <autotune/gemm/warp_mma.cuh>

namespace autotune::gemm {

template <class Config>
constexpr int threads_of = 32 * Config::warps_m * Config::warps_n * Config::warps_k;

template <class Config>
constexpr int tile_k_of = Config::warps_k * Config::k_steps * mma_k_of<typename Config::Element>;

template <class Config, class A, class B>
class MultistageMainloop {
 public:
  using Element = typename Config::Element;
  using Index = typename Config::Index;
  using Real = Wide<Element>;

  __device__ __forceinline__ MultistageMainloop(const A& a, const B& b, Index k_first, Index k_end)
      : a(a),
        b(b),
        k_first(k_first),
        k_end(k_end),
        k_tiles((k_end - k_first + tile_k - 1) / tile_k) {}

  // Starts the first copies. A kernel's own loads overlap them if they come before `run`.
  __device__ __forceinline__ void prologue() const {
#pragma unroll
    for (int k_tile = 0; k_tile < (stages > 1 ? stages - 1 : 1); ++k_tile)
      load_k_tile(k_tile, k_tile);
  }

  // A block of a cluster must end with `leave_cluster`, once it has taken its `sums`.
  __device__ __forceinline__ void run() const {
    const Warp warp;
    Tile tile;
    if constexpr (stages == 1) {
      await_copies();
      __syncthreads();
      warp.multiply(tile, 0);
    } else {
#pragma unroll 1
      for (int k_tile = 0, current = 0, spare = stages - 1; k_tile < k_tiles; ++k_tile) {
        await_copies<stages - 2>();
        __syncthreads();  // This K-tile has arrived, and every warp is done with the previous one.
        load_k_tile(k_tile + stages - 1, spare);
        warp.multiply(tile, current * stage_bytes);
        spare = current;
        current = current + 1 == stages ? 0 : current + 1;
      }
    }
    __syncthreads();
    warp.store_to_shared(tile);
    Config::cluster > 1 ? sync_cluster() : __syncthreads();
  }

  // Neighbours in the tile, each added over the K-split warps of all of the cluster's blocks.
  template <int count>
  static __device__ __forceinline__ Vector<Real, count> sums(int row, int column) {
    const Real* acc = shared_at<Real>(0) + row * acc_pitch + column;
    Vector<Real, count> total;
#pragma unroll
    for (int part = 0; part < Config::cluster * Config::warps_k; ++part) {
      const Real* block = Config::cluster > 1 ? in_block(part / Config::warps_k, acc) : acc;
      const auto more = load<count>(block + part % Config::warps_k * Config::tile_m * acc_pitch);
      if (part == 0) total = more;
      if (part > 0) add_to(total, more);
    }
    return total;
  }

 private:
  static constexpr int mma_k = mma_k_of<Element>, tile_k = tile_k_of<Config>;
  static constexpr int warp_m = Config::tile_m / Config::warps_m;
  static constexpr int warp_n = Config::tile_n / Config::warps_n;
  static constexpr int stages = Config::stages, stage_bytes = A::bytes + B::bytes;
  static constexpr int acc_pitch = Config::acc_pitch;
  using Tile = WarpMma<Element, Config::tf32x3, warp_m / 16, warp_n / 8>;

  struct Warp {
    const int index = threadIdx.x / 32;
    const int column = index % Config::warps_n * warp_n;
    const int row = index / Config::warps_n % Config::warps_m * warp_m;
    const int k_index = index / (Config::warps_n * Config::warps_m);

    __device__ __forceinline__ void multiply(Tile& tile, unsigned stage) const {
      const int first = k_index * Config::k_steps * mma_k;
      const auto a_origin = A::lane_origin(stage, row, first);
      const auto b_origin = B::lane_origin(stage + A::bytes, column, first);
      tile.template accumulate<Config::k_steps>(
          [&](int step, typename Tile::FragmentsA& a, typename Tile::FragmentsB& b) {
#pragma unroll
            for (int i = 0; i < warp_m / 16; ++i)
              a[i] = A::fragment(a_origin, 16 * i, step * mma_k);
#pragma unroll
            for (int j = 0; j < warp_n / 16; ++j) {
              set_b_pair(b, j, B::fragment(b_origin, 16 * j, step * mma_k));
            }
          });
    }

    // Shared memory becomes [warps_k, tile_m, acc_pitch].
    __device__ __forceinline__ void store_to_shared(const Tile& tile) const {
      const int first = column + lane_index() % 4 * 2;
      Real* acc = shared_at<Real>(0);
      acc += (k_index * Config::tile_m + row + lane_index() / 4) * acc_pitch + first;
      const auto is_kept = [&](int i) {
        return acc_pitch >= Config::tile_n || first + i < acc_pitch;
      };
#pragma unroll
      for (int i = 0; i < warp_m / 8; ++i) {
#pragma unroll
        for (int j = 0; j < warp_n; j += 8) {
          const Real* pair = &tile.acc[i / 2][j / 8][i % 2 * 2];
          Real* to = acc + 8 * i * acc_pitch + j;
          if constexpr (acc_pitch % 2 == 0) {
            if (is_kept(j)) store<2>(to, {pair[0], pair[1]});
          } else {
            if (is_kept(j)) to[0] = pair[0];
            if (is_kept(j + 1)) to[1] = pair[1];
          }
        }
      }
    }
  };

  __device__ __forceinline__ void load_k_tile(int k_tile, int stage) const {
    if (stages == 1 || k_tile < k_tiles) {
      const Index first = k_first + Index(k_tile) * tile_k;
      a.load_async(stage * stage_bytes, first, k_end);
      b.load_async(stage * stage_bytes + A::bytes, first, k_end);
    }
    commit_copies();
  }

  const A& a;
  const B& b;
  const Index k_first, k_end;
  const int k_tiles;
};

}  // namespace autotune::gemm

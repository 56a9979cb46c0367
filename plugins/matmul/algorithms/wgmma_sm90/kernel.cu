// A batch of products on sm_90: a persistent, warp-specialised GEMM on wgmma, fed by the TMA.
//
// It is put together from <autotune/gemm/...>. One thread loads K-tiles of A and B into a ring of
// stages, and the consumer warpgroups multiply them. Shared memory holds the stages, and then the
// boxes on their way to the output, or the sums that other blocks send. The sizes and the number of
// stages are arguments. The macros are:
//   CONSUMERS, M64_TILES, TILE_N
//               the consumer warpgroups, and the tiles of 64 rows and the columns that each has
//   PING_PONG   whether consumers take whole tiles in turn, or each has some rows of every tile
//   CLUSTER_M, CLUSTER_N
//               the blocks that share each load of B, and of A
//   K_SPLITS    the blocks of a cluster that divide one tile's K among them
//   BUFFERS     each warp's boxes for TMA stores. With none, it stores from its registers.
//   RAGGED      if not 0, the output's rows are not whole vectors, and this many go at a time
//   TF32X3      3xTF32, for which the producers' other three warps split B
//   HELD_RESIDUAL
//               how many of its vectors of the residual a thread loads ahead of their use
//   PREFETCHES_RESIDUAL
//               whether the residual goes to the L2 beside the K-tiles, and to the registers
//               after them. If not, it is loaded before the first.
//   THREADS, RESIDENT
//               the launch bounds
//   CONSUMER_REGISTERS, PRODUCER_REGISTERS
//               if not 0, the producers are a whole warpgroup, and give registers to the consumers
#include "consumer.cuh"

__shared__ Barrier previous_kernel_ended;

// What blocks do until the previous kernel has ended. They ask the L2 for their first K-tiles, so
// that weights stream in from memory all the while. Those that share a K-tile take turns at that.
// Any later, the requests would only stand before the loads in the TMA's queue.
struct Head {
  int k_tiles;
  Divisor rows, columns;  // those of the clusters' tiles that start together
  int launches_next;      // whether the next kernel may start at once, or only after the last load

  __device__ __forceinline__ void prefetch(const MatrixLoader& loader) const {
    const Tile tile = Scheduler{loader.grid}.first_tile();
    const auto prefetch_share = [&](const auto& operand, unsigned place, const Divisor& sharers) {
#pragma unroll 1
      for (int k = take_coordinate(place, sharers); k < k_tiles; k += sharers.value) {
        if (previous_kernel_ended.test(0)) break;
        operand.prefetch(k);
      }
    };
    prefetch_share(MatrixLoader::B(loader.b_map, loader.grid, tile),
                   tile.first_row / (CLUSTER_M * Config::tile_m), rows);
    prefetch_share(MatrixLoader::A(loader.a_map, loader.grid, tile),
                   tile.first_column / (CLUSTER_N * TILE_N), columns);
  }
};

// Asked for at once, the residuals of all blocks would hold up the operands for microseconds. So
// the producer spreads a tile's evenly over its K-tiles, 16 rows at a time.
struct Producer : MatrixLoader {
  const TensorMap& residual_map;

  template <class Fill>
  __device__ __forceinline__ void for_each_stage(const Tile& tile, Fill fill) const {
    constexpr int boxes = Config::tile_m / 16;
    int box = 0, due = 0;
    MatrixLoader::for_each_stage(tile, [&](auto load) {
      fill(load);
#pragma unroll 1
      for (due += boxes; PREFETCHES_RESIDUAL && due >= tile.k_tiles; due -= tile.k_tiles) {
        tma_prefetch(residual_map, {tile.first_column, tile.first_row + 16 * box++, tile.matrix});
      }
    });
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
    matmul_wgmma(const __grid_constant__ TensorMap a_map, const __grid_constant__ TensorMap b_map,
                 const __grid_constant__ TensorMap y_map,
                 const __grid_constant__ TensorMap residual_map, gemm::MatrixGrid grid,
                 Operands operands, Shape shape, Head head) {
  const MatrixLoader loader{{}, a_map, b_map, grid, pipeline};
  const int producer = warp_index() - 4 * CONSUMERS;  // negative in a consumer warp
  if (threadIdx.x == 0) {
    a_map.prefetch(), b_map.prefetch();
    if (BUFFERS) y_map.prefetch();
    previous_kernel_ended.init(1);
    if constexpr (PING_PONG) ping_pong.init();
    if constexpr (K_SPLITS > 1) split_k.init();
    if constexpr (is_prepared) preparer.init(grid.stages);
  }
  if (threadIdx.x == 32) pipeline.init(4 * (PING_PONG ? 1 : CONSUMERS), grid.stages);
  fence_barrier_init<CLUSTER_M * CLUSTER_N * K_SPLITS>();

  if (producer < 0) {
    if constexpr (CONSUMER_REGISTERS > 0) warpgroup_reg_alloc<CONSUMER_REGISTERS>();
    await_previous_kernel(head.launches_next);
    if (threadIdx.x == 0) previous_kernel_ended.arrive();
    consume(loader, y_map, operands, shape);
  } else {
    if constexpr (PRODUCER_REGISTERS > 0) warpgroup_reg_dealloc<PRODUCER_REGISTERS>();
    if (producer == 0) {
      if (elect_one()) gemm::produce<false>(Producer{loader, residual_map}, Scheduler{grid});
    } else {
      if (producer == 1 && elect_one()) head.prefetch(loader);
      __syncwarp();
      if constexpr (is_prepared) preparer.run(loader, Scheduler{grid}, producer - 1);
    }
  }
}

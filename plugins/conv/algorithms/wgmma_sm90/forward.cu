// The forward pass and the data gradient on sm_90: a persistent, warp-specialised implicit GEMM on
// wgmma, fed by the TMA.
//
// Both passes are the stencil of stencil.cuh. M is its steps, N is a group's result channels, and K
// is taps by a group's source channels. A is the source, which im2col loads unroll, and B is the
// weights. A K-tile is ROW_BYTES of one tap's channels. A block computes a tile's phases in turn.
//
//   forward_scheduler.cuh  which tiles, and which part of K, a block takes
//   forward_pipeline.cuh   the stages of A and B in shared memory, and their barriers
//   forward_producer.cuh   one warp that loads A, and one that loads B
//   forward_mainloop.cuh   the consumer warpgroups' MMAs
//   forward_epilogue.cuh   from their accumulators to the output
//
// Channels, consumers and stages are arguments, so that many layers share a kernel. The macros are:
//   M_BLOCKS    the blocks of 64 rows that each consumer warpgroup accumulates
//   TILE_N      the tile's result channels
//   ROW_BYTES   the bytes of K in a K-tile, which is also the width of A's swizzle
//   K_STEPS     the MMAs along K in a K-tile, which leave out the padding of a narrow slab
//   B_LAYOUT    how the weights lie in a stage; see `LayoutB`
//   B_RESIDENT  whether B is known to be loaded only once, so that no tap waits for the one before
//   DIAGONAL    if not 0, the width of narrow groups, of which a tile takes 64 channels at once
//   MIXES_GROUPS
//               whether a group's sources meet zeros in another group's weights. An infinity then
//               makes a false NaN, and so NaNs are recomputed.
//   HALO        whether a stage of A serves all taps. Pixels are then numbered through the padded
//               images, in which a row's left padding is also the right padding of the row above.
//               Each tap's A is the same stage a fixed number of rows later, so an input is loaded
//               once and not once for each tap. Results that fall on padding are dropped.
//   TF32X3      3xTF32, as in warp_mma.cuh. Consumers split A in registers, and two more producer
//               warps split B in shared memory.
//   K_SPLITS    the blocks of a cluster that divide one tile's K among them
//   MAX_THREADS, RESIDENT
//               the launch bounds, which only cap a thread's registers. RESIDENT need not be the
//               config's `resident`.
//   CONSUMER_REGISTERS, PRODUCER_REGISTERS
//               if not 0, the producers are a whole warpgroup, and give registers to the consumers
//   LATE_RESIDUAL, HOLD_RESIDUAL
//               whether the residual is added after the mainloop, as it must be after a batch norm,
//               and whether it is then loaded early, into spare registers
#include "forward_epilogue.cuh"
#include "forward_producer.cuh"

extern "C" __global__ void __launch_bounds__(MAX_THREADS, RESIDENT)
    conv_wgmma(const __grid_constant__ TensorMap a_map, const __grid_constant__ TensorMap b_map,
               Operands operands, Shape shape, Tiling tiling) {
  const int consumer_warps = 4 * tiling.consumers;
  const int producer = warp_index() - consumer_warps;  // negative in a consumer warp
  if (lane_index() == 0) {
    if (producer == 0) a_map.prefetch(), a_pipeline.init(consumer_warps, tiling.a_stages);
    if (producer == 1 && !DIAGONAL) {
      b_map.prefetch(), b_pipeline.init(consumer_warps, tiling.b_stages);
    }
    if (TF32X3 && producer == 2) {
      for (int stage = 0; stage < tiling.b_stages; ++stage)
        b_is_split[stage].init(tf32_split_warps);
    }
  }
  fence_barrier_init();

  if (producer < 0) {
    if constexpr (CONSUMER_REGISTERS > 0) warpgroup_reg_alloc<CONSUMER_REGISTERS>();
    Consumer consumer{operands, shape, tiling};
    await_operands(operands, shape);
    consumer.affine().fill(32 * consumer_warps);
    if constexpr (DIAGONAL > 0) load_diagonal_b(operands.b, tiling);
    if (BATCH_NORM || DIAGONAL) named_barrier_sync(1, 32 * consumer_warps);
    for_each_tile(tiling, [&](const Tile& tile) {
      if (tiling.b_is_resident() && tile.phase == 0) consumer.b_state = {};
      consumer.begin_tile(tile);
      if constexpr (TF32X3) {
        consumer.mainloop_tf32x3(tile);
      } else if (HAS_EMPTY_PHASE && tile.tap_count() == 0) {
        consumer.clear_accumulators();
      } else {
        consumer.mainloop(tile);
      }
      if (K_SPLITS > 1) consumer.reduce_k_splits();
      consumer.epilogue(tile);
      __syncwarp();
    });
    if (K_SPLITS > 1) leave_cluster();
  } else {
    if constexpr (PRODUCER_REGISTERS > 0) warpgroup_reg_dealloc<PRODUCER_REGISTERS>();
    if (producer == 0) {
      produce_a(a_map, tiling);
    } else if (producer == 1) {
      if (!DIAGONAL && lane_index() == 0) produce_b(b_map, tiling);
    } else if (TF32X3) {
      split_b_tf32(tiling);
    }
  }
}

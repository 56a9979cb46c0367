// The forward pass on sm_90: a persistent, warp-specialised implicit GEMM on wgmma, fed by the TMA.
//
// M is output pixels, N is output channels, and K is taps by input channels. A is the input, which
// im2col loads unroll, and B is the weights. A K-tile is ROW_BYTES of one tap's channels.
//
//   forward_scheduler.cuh  which tiles, and which part of K, a block takes
//   forward_pipeline.cuh   the stages of A and B in shared memory, and their barriers
//   forward_producer.cuh   one warp that loads A, and one that loads B
//   forward_mainloop.cuh   the consumer warpgroups' MMAs
//   forward_epilogue.cuh   from their accumulators to the output
//
// Tunables:
//   CONSUMERS   consumer warpgroups, each with its own rows of the tile
//   M_BLOCKS    the blocks of 64 rows that each consumer accumulates
//   TILE_N      the tile's output channels
//   ROW_BYTES   the bytes of K in a K-tile, which is also the width of the swizzle
//   A_STAGES    the stages of A
//   B_STAGES    the most stages of B
//   B_RESIDENT  whether all of the block's B fits in its stages, and is loaded once for all tiles
//   HALO        whether a stage of A serves all taps. Pixels are then numbered through the padded
//               images, in which a row's left padding is also the right padding of the row above.
//               Each tap's A is the same stage a fixed number of rows later, so an input is loaded
//               once and not once for each tap. Results that fall on padding are dropped.
//   TF32X3      3xTF32, as in warp_mma.cuh. Consumers split A in registers, and two more producer
//               warps split B in shared memory.
//   K_SPLITS    the blocks of a cluster that divide one tile's K among them
//   RESIDENT    the blocks that must fit on a multiprocessor
//   HOLD_RESIDUAL
//               whether a residual that follows a batch norm is loaded early, into spare registers
#include "forward_epilogue.cuh"
#include "forward_producer.cuh"

extern "C" __global__ void __launch_bounds__(32 * (4 * CONSUMERS + 2 + tf32_split_warps), RESIDENT)
    conv_wgmma(const __grid_constant__ TensorMap a_map, const __grid_constant__ TensorMap b_map,
               Operands operands, Shape shape, Tiling tiling) {
  const int producer = warp_index() - 4 * CONSUMERS;  // negative in a consumer warp
  if (lane_index() == 0) {
    if (producer == 0) a_map.prefetch(), a_pipeline.init(4 * CONSUMERS);
    if (producer == 1) b_map.prefetch(), b_pipeline.init(4 * CONSUMERS, tiling.b_stages());
    if (TF32X3 && producer == 2) {
      for (Barrier& barrier : b_is_split) barrier.init(tf32_split_warps);
    }
  }
  fence_barrier_init();
  await_operands(operands, shape);

  if (producer < 0) {
    Consumer consumer{operands, shape, tiling};
    consumer.prepare_batch_norm();
    for_each_tile(tiling, [&](unsigned first_pixel) {
      consumer.begin_tile(first_pixel);
      TF32X3 ? consumer.mainloop_tf32x3() : consumer.mainloop();
      if (K_SPLITS > 1) consumer.reduce_k_splits();
      consumer.epilogue(first_pixel);
      __syncwarp();
    });
    if (K_SPLITS > 1) leave_cluster();
  } else if (producer == 0) {
    produce_a(a_map, tiling);
  } else if (producer == 1) {
    if (lane_index() == 0) produce_b(b_map, tiling);
  } else if (TF32X3) {
    split_b_tf32(tiling);
  }
}

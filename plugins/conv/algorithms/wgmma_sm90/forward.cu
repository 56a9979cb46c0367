// The forward pass and the data gradient on sm_90: a persistent, warp-specialised implicit GEMM on
// wgmma, fed by the TMA.
//
// Both passes are the stencil of stencil.cuh. M is its steps, N is a group's result channels, and K
// is taps by a group's source channels. A is the source, which im2col loads unroll, and B is the
// weights. A K-tile is ROW_BYTES of one tap's channels. A block computes a tile's phases in turn.
// The pipeline and the mainloop are those of <autotune/gemm/...>, and these files supply the rest:
//
//   forward_scheduler.cuh  which tiles, and which part of K, a block takes
//   forward_loaders.cuh    how one warp loads A and another B, and how they lie in shared memory
//   forward_consumer.cuh   a consumer warpgroup's MMAs, and the steps of its epilogue
//   forward_epilogue.cuh   where the results go
//
// Channels, consumers and stages are arguments, so that many layers share a kernel. The macros are:
//   M64_TILES   the tiles of 64 rows that each consumer warpgroup accumulates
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
//   TF32X3      3xTF32, for which two more producer warps split B
//   K_SPLITS    the blocks of a cluster that divide one tile's K among them
//   MAX_THREADS, RESIDENT
//               the launch bounds, which only cap a thread's registers. RESIDENT need not be the
//               config's `resident`.
//   CONSUMER_REGISTERS, PRODUCER_REGISTERS
//               if not 0, the producers are a whole warpgroup, and give registers to the consumers
//   LATE_RESIDUAL, HOLD_RESIDUAL
//               whether the residual is added after the mainloop, as it must be after a batch norm,
//               and whether it is then loaded early, into spare registers
#include "forward_consumer.cuh"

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
      for (int stage = 0; stage < tiling.b_stages; ++stage) b_splitter.init(stage);
    }
  }
  fence_barrier_init();

  const Scheduler scheduler{tiling};
  if (producer < 0) {
    if constexpr (CONSUMER_REGISTERS > 0) warpgroup_reg_alloc<CONSUMER_REGISTERS>();
    Consumer consumer{operands, shape, tiling, a_map, b_map};
    await_operands(operands, shape);
    consumer.affine().fill(32 * consumer_warps);
    if constexpr (DIAGONAL > 0) DiagonalLoader::load(operands.b, tiling);
    if (BATCH_NORM || DIAGONAL) named_barrier_sync(1, 32 * consumer_warps);
    scheduler.for_each([&](const Tile& tile) {
      if (tile.phase == 0) consumer.mainloop.rewind();
      consumer.begin(tile);
      if (HAS_EMPTY_PHASE && !TF32X3 && tile.tap_count() == 0) {
        consumer.acc.clear();
      } else {
        consumer.mainloop.run<sets_accumulators>(consumer.acc.values, tile);
      }
      const unsigned past_stages = consumer.mainloop.a.address(tiling.a_stages);
      SplitK::reduce(consumer.acc, gemm::shared_pointer<float>(past_stages));
      consumer.finish(tile);
      __syncwarp();
    });
    if (K_SPLITS > 1) leave_cluster();
  } else {
    if constexpr (PRODUCER_REGISTERS > 0) warpgroup_reg_dealloc<PRODUCER_REGISTERS>();
    if (producer == 0) {
      gemm::produce(SourceLoader{{}, a_map, tiling}, scheduler);
    } else if (producer == 1) {
      if (!DIAGONAL && lane_index() == 0) gemm::produce(WeightLoader{{}, b_map, tiling}, scheduler);
    } else if (TF32X3) {
      gemm::for_each_stage(WeightLoader{{}, b_map, tiling}, scheduler, [](auto state, auto) {
        b_splitter.split(b_pipeline, state, b_stage(state.stage));
      });
    }
  }
}

// The forward pass and the data gradient on sm_90: a persistent, warp-specialised implicit GEMM on
// wgmma, fed by the TMA.
//
// Both passes are the stencil of stencil.cuh. M is its steps, N is a group's result channels, and K
// is taps by a group's source channels. A is the source, which the loads unroll, and B is the
// weights. A K-tile is ROW_BYTES of one tap's channels. Each phase of a tile is a product of its
// own. The pipeline and the mainloop are those of <autotune/gemm/...>, and these files supply the
// rest:
//
//   forward_scheduler.cuh  which tiles, and which part of K, a block takes
//   forward_loaders.cuh    how one warp loads A and another B, and how they lie in shared memory
//   forward_prologue.cuh   how A is loaded and changed, if the layer has a prologue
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
//   HALO        how many of the last axes share a stage of A among their taps. Pixels are then
//               numbered through the padded images, in which a row's left padding is also the right
//               padding of the row above. Each tap's A is the same stage a fixed number of rows
//               later, so an input is loaded once and not once for each tap. Results that fall on
//               padding are dropped.
//   BOXES       whether a tile is a box of pixels in one plane, and not a run of consecutive ones.
//               Its halo does not grow with the image's width.
//   SKIPS_PADDING
//               whether a tile leaves out the taps that find nothing but padding
//   RAGGED      if not 0, the results are no whole vectors, and are written so many at a time
//   TF32X3      3xTF32, for which two more producer warps split B
//   K_SPLITS    the blocks of a cluster that divide one tile's K among them
//   PUSHES_SUMS whether they send their sums to a buffer of their own, which is faster. If not, the
//               sums replace the stages.
//   CLUSTER_M   the blocks of a cluster that take neighbouring tiles, and share their loads of B
//   TMA_STORE   whether results go through shared memory, from which the TMA stores them
//   PROLOGUE    whether A goes through registers, and so through common/prologue.cuh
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
#if TMA_STORE
               const __grid_constant__ TensorMap y_map,
#endif
#if PROLOGUE
               const __grid_constant__ TensorMap scale_map,
#endif
#if PROLOGUE && !GATED
               const __grid_constant__ TensorMap shift_map,
#endif
               Operands operands, Shape shape, Tiling tiling) {
#if !TMA_STORE
  const TensorMap& y_map = a_map;  // It is never read, and one more argument slows every launch.
#endif
#if PROLOGUE && GATED
  const TensorMap& shift_map = scale_map;
#endif
  const int consumer_warps = 4 * tiling.consumers;
  const int producer = warp_index() - consumer_warps;  // negative in a consumer warp
  if (lane_index() == 0) {
    if (producer == 0) a_map.prefetch(), a_pipeline.init(consumer_warps, tiling.a_stages);
    if (producer == 1 && !DIAGONAL) {
      b_map.prefetch(), b_pipeline.init(consumer_warps, tiling.b_stages);
    }
    if (PUSHES_SUMS && producer == -1) pushed_split_k.init();
    if (TMA_STORE && producer == -1) y_map.prefetch();
#if PROLOGUE
    if (producer == -2) scale_map.prefetch(), shift_map.prefetch();
#endif
    if (TF32X3 && producer == 2) {
      for (int stage = 0; stage < tiling.b_stages; ++stage) b_splitter.init(stage);
    }
  }
  fence_barrier_init<PUSHES_SUMS ? K_SPLITS : CLUSTER_M>();

  const Scheduler scheduler{tiling};
  if (producer < 0) {
    if constexpr (CONSUMER_REGISTERS > 0) warpgroup_reg_alloc<CONSUMER_REGISTERS>();
    Consumer consumer{operands, shape, tiling, a_map, b_map, y_map};
    await_operands(operands, shape);
    scheduler.for_each([&](const Tile& tile) {
      if (tile.phase == Tile::first_phase()) consumer.mainloop.rewind();
      consumer.begin(tile);
      constexpr bool may_be_empty = HAS_EMPTY_PHASE && !TF32X3;
      // Clearing only an empty phase would make the compiler copy the accumulators, and spill.
      if (may_be_empty) consumer.acc.clear(), fence_registers(consumer.acc.values);
      if (!may_be_empty || tile.tap_count() > 0) {
        consumer.mainloop.run<sets_accumulators>(consumer.acc.values, tile);
      }
      consumer.reduce();
      consumer.finish(tile);
      __syncwarp();
    });
    if (K_SPLITS > 1 && !PUSHES_SUMS) leave_cluster();
    if (TMA_STORE) consumer.writer.finish();
  } else {
    if constexpr (PRODUCER_REGISTERS > 0) warpgroup_reg_dealloc<PRODUCER_REGISTERS>();
    if (producer == 0) {
#if PROLOGUE
      gemm::produce(PrologueLoader{{{}, a_map, tiling}, &scale_map, &shift_map}, scheduler);
#else
      gemm::produce(SourceLoader{{}, a_map, tiling}, scheduler);
#endif
    } else if (producer == 1) {
      if (!DIAGONAL && elect_one()) gemm::produce(WeightLoader{{}, b_map, tiling}, scheduler);
    } else {
#if TF32X3
      gemm::for_each_stage(WeightLoader{{}, b_map, tiling}, scheduler, [](auto state, auto) {
        b_splitter.split(b_pipeline, state, b_stage(state.stage));
      });
#endif
    }
  }
}

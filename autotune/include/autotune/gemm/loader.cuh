// Loaders: how an operand gets from global memory into a pipeline, and how it lies in a stage.
//
// Producers and consumers make the same loader. It derives from `Loader`, and has:
//   pipeline(), stages()         its ring, and how many stages of that it uses
//   load_bytes()                 what the loads of one stage bring, those that other blocks
//                                multicast included
//   for_each_stage(work, fill)   calls `fill(load)` for each stage of the work, in order, where
//                                `load(stage, acquire)` issues that stage's TMA loads. It must
//                                first call `acquire()`, which waits until the stage is free, and
//                                returns the barrier on which they complete.
//   tile(stage, work, position)  the calling consumer's operand tile, as in tile_mma.cuh
#pragma once

#include <autotune/gemm/scheduler.cuh>
#include <autotune/gemm/tile_mma.cuh>
#include <autotune/overlap.cuh>

namespace autotune::gemm {

template <class Derived>
struct Loader {
  // Whether a whole warp produces, and not one thread.
  static constexpr bool whole_warp = false;

  // A loader of B without a pipeline has only `tile`, which is given the stage of A. Its operand
  // lies in A's stages, or was in place before the mainloop.
  static constexpr bool has_pipeline = true;

  // Whether all of the block's B fits in its stages, and is loaded once for all output tiles.
  static constexpr bool is_known_resident = false;
  __device__ __forceinline__ bool is_resident() const { return Derived::is_known_resident; }

  __device__ __forceinline__ void consumer_wait(PipelineState state) const {
    static_cast<const Derived*>(this)->pipeline().consumer_wait(state);
  }
};

// Calls `visit(state, load)` for each stage, in the order in which they enter the pipeline.
// Returns the state after the last.
template <class AnyLoader, class Scheduler, class Visit>
__device__ __forceinline__ PipelineState for_each_stage(const AnyLoader& loader,
                                                        const Scheduler& scheduler, Visit visit) {
  PipelineState state;
  const auto visit_work = [&](const auto& work) {
    loader.for_each_stage(work, [&](auto load) {
      visit(state, load);
      state.advance(loader.stages());
    });
  };
  loader.is_resident() ? scheduler.for_one_tile(visit_work) : scheduler.for_each(visit_work);
  return state;
}

// All that a producer does. It waits for the previous kernel only once its first load is ready.
// It lets the next kernel start then, or else after its last load.
template <bool launches_next_early = true, class AnyLoader, class Scheduler>
__device__ __forceinline__ void produce(const AnyLoader& loader, const Scheduler& scheduler) {
  bool has_waited = false;
  const auto end = for_each_stage(loader, scheduler, [&](PipelineState state, auto load) {
    load(state.stage, [&]() -> Barrier& {
      Barrier& full = loader.pipeline().full[state.stage];
      loader.pipeline().producer_acquire(state);
      if (!AnyLoader::whole_warp || lane_index() == 0) full.arrive_expecting(loader.load_bytes());
      if (!has_waited) await_previous_kernel(launches_next_early), has_waited = true;
      if (AnyLoader::whole_warp) __syncwarp();
      return full;
    });
  });
  if (!launches_next_early) launch_next_kernel();
  if (!loader.is_resident()) loader.pipeline().producer_tail(end, loader.stages());
}

}  // namespace autotune::gemm

// The mainloop on sm_90: a consumer warpgroup accumulates its rows of one output tile over K.
// loader.cuh says what it needs of `A` and `B`, scheduler.cuh of `Work`, and tile_mma.cuh of `Mma`.
#pragma once

#include <autotune/gemm/loader.cuh>

namespace autotune::gemm {

// One lasts for all of a block's work, since it keeps the consumer's place in the pipelines.
template <class Mma, class A, class B>
struct Mainloop {
  A a;
  B b;
  Mma mma;
  PipelineState a_state, b_state;

  // Adds the product to `acc` if `accumulate`, and otherwise overwrites it. Stages are released one
  // K-tile late if the MMAs are asynchronous, so that the tensor cores always have one queued.
  template <bool accumulate, class Work, int m64_tiles, int count>
  __device__ __forceinline__ void run(float (&acc)[m64_tiles][count], const Work& work) {
    run<accumulate>(acc, work, [] {});
  }

  // The same, which calls `issued()` as soon as the last MMA is queued.
  template <bool accumulate, class Work, int m64_tiles, int count, class Issued>
  __device__ __forceinline__ void run(float (&acc)[m64_tiles][count], const Work& work,
                                      Issued issued) {
    constexpr int unrolled = Mma::is_async ? Work::unrolled : 1;
    if constexpr (Mma::is_async) {
      // A path that skips a loop can make ptxas copy accumulators that are still in flight.
      __builtin_assume(work.k_end() > work.k_first());
      __builtin_assume(work.k_tiles_per_a_load() > 0);
    }
    unsigned previous_b, previous_a;
    typename Work::Position k;
#pragma unroll 1
    for (int load = work.k_first(); load < work.k_end(); load += work.k_stride()) {
      a.consumer_wait(a_state);
      if (Work::reuses_a) k = {};
#pragma unroll unrolled
      for (int reuse = 0; reuse < work.k_tiles_per_a_load(); ++reuse, k.advance(work)) {
        const bool has_previous = load > work.k_first() || reuse > 0;
        if constexpr (B::has_pipeline) b.consumer_wait(b_state);
        mma.issue(acc, a.tile(a_state.stage, work, k),
                  b.tile((B::has_pipeline ? b_state : a_state).stage, work, k),
                  has_previous || accumulate);
        if constexpr (Mma::is_async) {
          // A stage is released only after this wait. B that is loaded once is never released, so
          // in an unrolled loop only the first K-tile waits.
          if (reuse == 0 || !B::is_known_resident || unrolled == 1) warpgroup_wait<1>();
          if (has_previous && reuse == 0) a.pipeline().consumer_release(previous_a);
          if (has_previous && !b.is_resident()) release_b(previous_b);
        } else if (!b.is_resident()) {
          release_b(b_state.stage);
        }
        previous_b = b_state.stage;
        if constexpr (B::has_pipeline) b_state.advance(b.stages());
      }
      previous_a = a_state.stage;
      if (!Mma::is_async) a.pipeline().consumer_release(previous_a);
      a_state.advance(a.stages());
    }
    issued();
    if constexpr (Mma::is_async) {
      warpgroup_wait<0>();
      if (!Work::is_last) a.pipeline().consumer_release(previous_a);
      if (!Work::is_last && !b.is_resident()) release_b(previous_b);
      fence_registers(acc);
    }
  }

  // Passes over the stages of work that another consumer takes.
  template <class Work>
  __device__ __forceinline__ void skip(const Work& work) {
    const int loads = ceil_div(work.k_end() - work.k_first(), work.k_stride());
    a_state.advance(a.stages(), loads);
    if constexpr (B::has_pipeline) b_state.advance(b.stages(), loads * work.k_tiles_per_a_load());
  }

  // Call this before each output tile. A resident B is then read again from its first stage.
  __device__ __forceinline__ void rewind() {
    if (b.is_resident()) b_state = {};
  }

 private:
  __device__ __forceinline__ void release_b(unsigned stage) {
    if constexpr (B::has_pipeline) b.pipeline().consumer_release(stage);
  }
};

// The whole product, for operands that the kernel has put in shared memory by itself.
template <class Mma, int m64_tiles, int count, class A, class B>
__device__ __forceinline__ void multiply(float (&acc)[m64_tiles][count], const A& a, const B& b) {
  Mma{}.issue(acc, a, b, false);
  warpgroup_wait<0>();
  fence_registers(acc);
}

}  // namespace autotune::gemm

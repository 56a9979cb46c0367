// The pipeline: a ring of stages in shared memory, which a producer fills with the TMA and consumer
// warps empty, in order. An address in shared memory is its 32-bit offset in the shared window.
#pragma once

#include <autotune/block.cuh>
#include <autotune/tma.cuh>

namespace autotune::gemm {

// The start of dynamic shared memory, rounded up to the period of the TMA's swizzle. A launch must
// ask for 1024 more bytes than it uses.
__device__ __forceinline__ unsigned stages_base() {
  constexpr unsigned period = 1024;
  return (shared_window_offset(shared_at<char>(0)) + period - 1) / period * period;
}

template <class Value>
__device__ __forceinline__ Value* shared_pointer(unsigned address) {
  return static_cast<Value*>(__cvta_shared_to_generic(address));
}

// A place in a ring. The producer and each consumer keep their own.
struct PipelineState {
  unsigned stage = 0, parity = 0;

  __device__ __forceinline__ void advance(unsigned stages) {
    if (++stage == stages) stage = 0, parity ^= 1;
  }

  __device__ __forceinline__ void advance(unsigned stages, unsigned steps) {
#pragma unroll 1
    for (stage += steps; stage >= stages; stage -= stages) parity ^= 1;
  }
};

// The barriers of a ring. How many of the stages are used may be decided at run time.
//
// If a cluster of several `blocks` multicasts into the ring, a stage is free only once all of them
// have released it. So they must all pass the same number of stages through it.
template <int max_stages, int blocks = 1>
struct Pipeline {
  Barrier full[max_stages], empty[max_stages];

  // One thread calls this, and then the whole block calls `fence_barrier_init<blocks>`.
  __device__ __forceinline__ void init(unsigned consumer_warps, int stages = max_stages) {
    for (int stage = 0; stage < stages; ++stage) {
      full[stage].init(1);
      empty[stage].init(consumer_warps * blocks);
    }
  }

  __device__ __forceinline__ void producer_acquire(PipelineState state) {
    empty[state.stage].wait(state.parity ^ 1);
  }

  __device__ __forceinline__ void consumer_wait(PipelineState state) {
    full[state.stage].wait(state.parity);
  }

  // Hands a stage back to the producer. Every lane of every consumer warp must call it.
  __device__ __forceinline__ void consumer_release(unsigned stage) {
    if constexpr (blocks == 1) {
      if (lane_index() == 0) empty[stage].arrive();
    } else {
      if (lane_index() < blocks) empty[stage].arrive_in(lane_index());
    }
  }

  // Keeps a block alive until the others' last releases have reached it.
  __device__ __forceinline__ void producer_tail(PipelineState state, unsigned stages) {
    if constexpr (blocks > 1) {
#pragma unroll 1
      for (unsigned i = 0; i < stages; ++i, state.advance(stages)) producer_acquire(state);
    }
  }
};

}  // namespace autotune::gemm

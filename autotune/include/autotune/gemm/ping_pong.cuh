// Ping-pong: consumer warpgroups take whole tiles in turn. One runs the mainloop while the others
// run their epilogues, so the tensor cores never wait for an epilogue.
//
// A stage then has only one warpgroup to release it, and each consumer's rows start at 0.
#pragma once

#include <autotune/gemm/pipeline.cuh>

namespace autotune::gemm {

// It lies in shared memory.
template <int consumers>
struct PingPong {
  Barrier turns[consumers];

  // One thread calls this, before `fence_barrier_init`.
  __device__ __forceinline__ void init() {
    for (Barrier& turn : turns) turn.init(4);
  }

  // Calls `visit(work, multiply)` for the calling consumer's share of the scheduler's work. That
  // must call `multiply(acc, issued)` once, which waits for its turn and then runs the mainloop.
  template <class Scheduler, class Mainloop, class Visit>
  __device__ __forceinline__ void for_each(const Scheduler& scheduler, Mainloop& mainloop,
                                           Visit visit) {
    const unsigned own = warp_index() / 4, next = own + 1 == consumers ? 0 : own + 1;
    unsigned taker = 0, parity = own == 0;
    scheduler.for_each([&](const auto& work) {
      mainloop.rewind();
      if (taker == own) {
        visit(work, [&](auto& acc, auto issued) {
          turns[own].wait(parity);
          parity ^= 1;
          mainloop.template run<false>(acc, work, [&] {
            if (lane_index() == 0) turns[next].arrive();
            issued();
          });
        });
      } else {
        mainloop.skip(work);
      }
      if (++taker == consumers) taker = 0;
    });
  }
};

}  // namespace autotune::gemm

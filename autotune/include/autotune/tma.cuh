// The tensor memory accelerator (TMA), and the `mbarrier`s that its loads complete on. They need
// sm_90 or later.
#pragma once

namespace autotune {

// Filled in by `autotune.TensorMap`.
struct alignas(64) TensorMap {
  unsigned long long opaque[16];

  __device__ __forceinline__ void prefetch() const {
    asm volatile("prefetch.tensormap [%0];" ::"l"(this) : "memory");
  }
};

__device__ __forceinline__ unsigned shared_window_offset(const void* shared) {
  return __cvta_generic_to_shared(shared);
}

// A barrier in shared memory. A phase ends once all arrivals, and all expected bytes, have come.
struct Barrier {
  unsigned long long state;

  // Call `fence_barrier_init()` after the block's last `init`.
  __device__ __forceinline__ void init(unsigned arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals));
  }

  __device__ __forceinline__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  __device__ __forceinline__ void arrive_expecting(unsigned bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }

  // Waits for the end of the latest phase with this parity. `wait(1)` passes at once on a fresh
  // barrier.
  __device__ __forceinline__ void wait(unsigned parity) {
    asm volatile(
        "{ .reg .pred ended;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
        "@!ended bra again; }" ::"r"(address()),
        "r"(parity)
        : "memory");
  }

  __device__ __forceinline__ unsigned address() const { return shared_window_offset(this); }
};

// Makes initialised barriers visible to the block and to the TMA. Every thread must call it.
__device__ __forceinline__ void fence_barrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  __syncthreads();
}

// Loads the box that starts at `at` from a map of 2, 4 or 5 axes. The innermost axis comes first.
template <int rank>
__device__ __forceinline__ void tma_load(unsigned shared, const TensorMap& map,
                                         const int (&at)[rank], Barrier& done) {
#define AUTOTUNE_TMA_LOAD(axes, names, ...)                            \
  asm volatile("cp.async.bulk.tensor." axes                            \
               ".shared::cluster.global.mbarrier::complete_tx::bytes"  \
               " [%0], [%1, {" names "}], [%2];" ::"r"(shared),        \
               "l"(&map), "r"(done.address()), "r"(at[0]), __VA_ARGS__ \
               : "memory")
  if constexpr (rank == 2) {
    AUTOTUNE_TMA_LOAD("2d", "%3, %4", "r"(at[1]));
  } else if constexpr (rank == 4) {
    AUTOTUNE_TMA_LOAD("4d", "%3, %4, %5, %6", "r"(at[1]), "r"(at[2]), "r"(at[3]));
  } else {
    static_assert(rank == 5);
    AUTOTUNE_TMA_LOAD("5d", "%3, %4, %5, %6, %7", "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]));
  }
#undef AUTOTUNE_TMA_LOAD
}

// Loads the pixels of an im2col map of 4 or 5 axes from {channel, x, y, ..., image} on, each moved
// by `offsets`, which begin with that along x.
template <int rank>
__device__ __forceinline__ void tma_load_im2col(unsigned shared, const TensorMap& map,
                                                const int (&at)[rank],
                                                const unsigned short (&offsets)[rank - 2],
                                                Barrier& done) {
#define AUTOTUNE_TMA_LOAD(axes, names, offset_names, ...)                                      \
  asm volatile("cp.async.bulk.tensor." axes                                                    \
               ".shared::cluster.global.im2col.mbarrier::complete_tx::bytes"                   \
               " [%0], [%1, {" names "}], [%2], {" offset_names "};" ::"r"(shared),            \
               "l"(&map), "r"(done.address()), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), \
               __VA_ARGS__                                                                     \
               : "memory")
  if constexpr (rank == 4) {
    AUTOTUNE_TMA_LOAD("4d", "%3, %4, %5, %6", "%7, %8", "h"(offsets[0]), "h"(offsets[1]));
  } else {
    static_assert(rank == 5);
    AUTOTUNE_TMA_LOAD("5d", "%3, %4, %5, %6, %7", "%8, %9, %10", "r"(at[4]), "h"(offsets[0]),
                      "h"(offsets[1]), "h"(offsets[2]));
  }
#undef AUTOTUNE_TMA_LOAD
}

}  // namespace autotune

// The tensor memory accelerator (TMA), and the `mbarrier`s that its loads complete on. They need
// sm_90 or later.
#pragma once

#include <autotune/cluster.cuh>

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

// True in one lane of a whole warp, and always the same. The compiler then knows that only one
// issues the TMA instructions that depend on it, and puts no loop around them.
__device__ __forceinline__ bool elect_one() {
  unsigned elected;
  asm volatile("{ .reg .pred own; elect.sync _|own, -1; selp.u32 %0, 1, 0, own; }" : "=r"(elected));
  return elected;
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

  // Arrives at this barrier's twin in the cluster's block `rank`.
  __device__ __forceinline__ void arrive_in(unsigned rank) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(rank, address()))
                 : "memory");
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

  // Whether `wait` would pass at once.
  __device__ __forceinline__ bool test(unsigned parity) {
    unsigned ended;
    asm volatile(
        "{ .reg .pred ended; mbarrier.test_wait.parity.shared::cta.b64 ended, [%1], %2;\n"
        "selp.u32 %0, 1, 0, ended; }"
        : "=r"(ended)
        : "r"(address()), "r"(parity)
        : "memory");
    return ended;
  }

  __device__ __forceinline__ unsigned address() const { return shared_window_offset(this); }
};

// Makes initialised barriers visible to the TMA and to the block, or to a cluster of several
// `blocks`. Every thread must call it.
template <int blocks = 1>
__device__ __forceinline__ void fence_barrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  if constexpr (blocks > 1) {
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
  } else {
    __syncthreads();
  }
}

// An instruction on a box. %0 is the map, %1 to %3 are the last arguments, and `at` follows them.
#define AUTOTUNE_TMA_AXES(name, options, before, after, axes, names, ...)                  \
  asm volatile(name "." axes options " " before "[%0, {" names "}]" after ";" ::"l"(&map), \
               __VA_ARGS__                                                                 \
               : "memory")
#define AUTOTUNE_TMA(name, options, before, after, ...)                                          \
  static_assert(2 <= rank && rank <= 5, "a map has 2 to 5 axes");                                \
  if constexpr (rank == 2) {                                                                     \
    AUTOTUNE_TMA_AXES(name, options, before, after, "2d", "%4, %5", __VA_ARGS__, "r"(at[0]),     \
                      "r"(at[1]));                                                               \
  } else if constexpr (rank == 3) {                                                              \
    AUTOTUNE_TMA_AXES(name, options, before, after, "3d", "%4, %5, %6", __VA_ARGS__, "r"(at[0]), \
                      "r"(at[1]), "r"(at[2]));                                                   \
  } else if constexpr (rank == 4) {                                                              \
    AUTOTUNE_TMA_AXES(name, options, before, after, "4d", "%4, %5, %6, %7", __VA_ARGS__,         \
                      "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]));                           \
  } else {                                                                                       \
    AUTOTUNE_TMA_AXES(name, options, before, after, "5d", "%4, %5, %6, %7, %8", __VA_ARGS__,     \
                      "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]));               \
  }

// Loads the box that starts at `at`. The innermost axis comes first.
template <int rank>
__device__ __forceinline__ void tma_load(unsigned shared, const TensorMap& map,
                                         const int (&at)[rank], Barrier& done) {
  AUTOTUNE_TMA("cp.async.bulk.tensor", ".shared::cluster.global.mbarrier::complete_tx::bytes",
               "[%1], ", ", [%2]", "r"(shared), "r"(done.address()), "n"(0));
}

// The same, multicast to the cluster's blocks whose ranks are the bits of `mask`. Each gets the box
// at the same address, and its own `done` counts the bytes.
template <int rank>
__device__ __forceinline__ void tma_load(unsigned shared, const TensorMap& map,
                                         const int (&at)[rank], Barrier& done,
                                         unsigned short mask) {
  AUTOTUNE_TMA("cp.async.bulk.tensor",
               ".shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster", "[%1], ",
               ", [%2], %3", "r"(shared), "r"(done.address()), "h"(mask));
}

// Asks for a box to be brought into the L2. This is safe even before `await_previous_kernel`.
template <int rank>
__device__ __forceinline__ void tma_prefetch(const TensorMap& map, const int (&at)[rank]) {
  AUTOTUNE_TMA("cp.async.bulk.prefetch.tensor", ".L2.global", "", "", "n"(0), "n"(0), "n"(0));
}

// Starts to store a box, less what lies outside the tensor. The threads that wrote it must first
// call `fence_async_proxy`, and then synchronise with this one.
template <int rank>
__device__ __forceinline__ void tma_store(const TensorMap& map, unsigned shared,
                                          const int (&at)[rank]) {
  AUTOTUNE_TMA("cp.async.bulk.tensor", ".global.shared::cta.bulk_group", "", ", [%1]", "r"(shared),
               "n"(0), "n"(0));
}
#undef AUTOTUNE_TMA
#undef AUTOTUNE_TMA_AXES

// Closes the thread's current group of stores.
__device__ __forceinline__ void tma_store_commit() {
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Waits until all but the thread's newest `pending` groups have read their shared memory.
template <int pending = 0>
__device__ __forceinline__ void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(pending) : "memory");
}

// Loads the pixels of an im2col map of 4 or 5 axes from {channel, x, y, ..., image} on, each moved
// by `offsets`, which begin with that along x. A `mask` multicasts them, as for `tma_load`.
template <int rank, class... Mask>
__device__ __forceinline__ void tma_load_im2col(unsigned shared, const TensorMap& map,
                                                const int (&at)[rank],
                                                const unsigned short (&offsets)[rank - 2],
                                                Barrier& done, Mask... mask) {
#define AUTOTUNE_IM2COL(option, last, ranks)                                      \
  if constexpr (rank == 4) {                                                      \
    AUTOTUNE_IM2COL_AXES("4d", option, "", "", last, ranks, "n"(0), "n"(0));      \
  } else {                                                                        \
    AUTOTUNE_IM2COL_AXES("5d", option, ", %10", ", %11", last, ranks, "r"(at[4]), \
                         "h"(offsets[2]));                                        \
  }
#define AUTOTUNE_IM2COL_AXES(axes, option, axis, offset, last, ranks, ...)                     \
  asm volatile("cp.async.bulk.tensor." axes                                                    \
               ".shared::cluster.global.im2col.mbarrier::complete_tx::bytes" option            \
               " [%0], [%1, {%3, %4, %5, %6" axis "}], [%2], {%7, %8" offset "}" last          \
               ";" ::"r"(shared),                                                              \
               "l"(&map), "r"(done.address()), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), \
               "h"(offsets[0]), "h"(offsets[1]), ranks, __VA_ARGS__                            \
               : "memory")
  static_assert(rank == 4 || rank == 5);
  if constexpr (sizeof...(mask) > 0) {
    const unsigned short ranks = (mask | ...);
    AUTOTUNE_IM2COL(".multicast::cluster", ", %9", "h"(ranks));
  } else {
    AUTOTUNE_IM2COL("", "", "n"(0));
  }
#undef AUTOTUNE_IM2COL
#undef AUTOTUNE_IM2COL_AXES
}

}  // namespace autotune

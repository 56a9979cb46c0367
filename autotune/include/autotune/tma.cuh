// Hopper's tensor memory accelerator, and the barriers that its copies complete on. sm_90 and
// later.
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

  // Follow the last of these with `publish_barriers()`.
  __device__ __forceinline__ void start(unsigned arrivals) {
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

  // Waits for the end of the latest phase with this parity. At the start, parity 1 has ended.
  __device__ __forceinline__ void await(unsigned parity) {
    asm volatile(
        "{ .reg .pred ended;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
        "@!ended bra again; }" ::"r"(address()),
        "r"(parity)
        : "memory");
  }

  __device__ __forceinline__ unsigned address() const { return shared_window_offset(this); }
};

// Every thread of the block calls this.
__device__ __forceinline__ void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  __syncthreads();
}

// Buffers that one producer fills and several warps drain, in order. Each side keeps a `Turn`.
// A ring whose length is known only at run time gives `start` and `advance` the stages in use.
template <int stages>
struct Ring {
  Barrier full[stages], drained[stages];

  struct Turn {
    unsigned stage = 0, parity = 0;

    __device__ __forceinline__ void advance(unsigned used = stages) {
      if (++stage == used) stage = 0, parity ^= 1;
    }
  };

  __device__ __forceinline__ void start(unsigned draining_warps, int used = stages) {
#pragma unroll
    for (int stage = 0; stage < stages && stage < used; ++stage) {
      full[stage].start(1);
      drained[stage].start(draining_warps);
    }
  }

  __device__ __forceinline__ void await_room(Turn turn) {
    drained[turn.stage].await(turn.parity ^ 1);
  }
  __device__ __forceinline__ void await_data(Turn turn) { full[turn.stage].await(turn.parity); }

  // Every lane of a draining warp calls this.
  __device__ __forceinline__ void release(unsigned stage) {
    if (threadIdx.x % 32 == 0) drained[stage].arrive();
  }
};

// Copies the box of a five-axis map that starts at `at`, innermost axis first.
__device__ __forceinline__ void copy_box(unsigned shared, const TensorMap& map, const int (&at)[5],
                                         Barrier& done) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(shared),
      "l"(&map), "r"(done.address()), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4])
      : "memory");
}

// Copies the pixels of an im2col map from {channel, x, y, image} on, each moved by `dx` and `dy`.
__device__ __forceinline__ void copy_pixels(unsigned shared, const TensorMap& map,
                                            const int (&at)[4], unsigned short dx,
                                            unsigned short dy, Barrier& done) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(shared),
      "l"(&map), "r"(done.address()), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "h"(dx),
      "h"(dy)
      : "memory");
}

}  // namespace autotune

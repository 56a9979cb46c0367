// Split-K in a cluster, in which each warp sends its sums straight from registers to the block that
// owns them. That is one trip through the cluster, where `ClusterSplitK` waits for three.
#pragma once

#include <autotune/gemm/pipeline.cuh>
#include <autotune/gemm/split_k.cuh>

namespace autotune::gemm {

// Stores `at(0)` and so on in another block, whose `barrier` counts the bytes. Both addresses are
// from `in_block`.
template <int count, class At>
__device__ __forceinline__ void push(unsigned to, At at, unsigned barrier) {
#define AUTOTUNE_PUSH(width, names, ...)                                           \
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes." width \
               ".f32"                                                              \
               " [%0], {" names "}, [%1];" ::"r"(to),                              \
               "r"(barrier), "f"(at(0)), __VA_ARGS__                               \
               : "memory")
  if constexpr (count == 4) {
    AUTOTUNE_PUSH("v4", "%2, %3, %4, %5", "f"(at(1)), "f"(at(2)), "f"(at(3)));
  } else {
    AUTOTUNE_PUSH("v2", "%2, %3", "f"(at(1)));
  }
#undef AUTOTUNE_PUSH
}

// It lies in shared memory, and serves one tile. Blocks divide K and the vectors as in
// `ClusterSplitK`, and may end as soon as they have written their own.
template <int blocks, int consumer_warps>
struct PushedSplitK : ClusterSplitK<blocks> {
  Barrier arrived[consumer_warps];

  // One thread calls this, and then the whole block calls `fence_barrier_init<blocks>`.
  __device__ __forceinline__ void init() {
    for (Barrier& barrier : arrived) barrier.init(1);
  }

  // `buffer` has room for `blocks - 1` times the vectors of the block that owns the most. A warp
  // whose rows nobody writes may leave this out, if it does so in every block.
  template <class Acc>
  __device__ __forceinline__ void reduce(Acc& acc, unsigned buffer) {
    constexpr int count = Acc::vector < 4 ? Acc::vector : 4, piece_bytes = 32 * 4 * count;
    constexpr int vectors = Acc::rows * Acc::columns / Acc::quad_columns;
    constexpr int vector_bytes = 32 * 4 * Acc::vector;
    constexpr int sender_bytes = ceil_div(vectors, blocks) * vector_bytes;
    const int own = this->index(), warp = threadIdx.x / 32;
    buffer += warp * (blocks - 1) * sender_bytes + lane_index() * 4 * count;
    const auto for_each_piece = [&](auto visit) {
#pragma unroll
      for (int vector = 0; vector < vectors; ++vector) {
        const int first = vector * Acc::quad_columns;
#pragma unroll
        for (int i = 0; i < Acc::vector; i += count) {
          visit(vector % blocks, buffer + vector / blocks * vector_bytes + i / count * piece_bytes,
                [&](int j) -> float& {
                  return acc.at(first / Acc::columns, first % Acc::columns, i + j);
                });
        }
      }
    };

    for_each_piece([&](int owner, unsigned place, auto at) {
      if (owner == own) return;
      const unsigned to = in_block(owner, place + (own - (own > owner)) * sender_bytes);
      push<count>(to, at, in_block(owner, arrived[warp].address()));
    });
    const int owned = (vectors + blocks - 1 - own) / blocks;
    if (lane_index() == 0) arrived[warp].arrive_expecting((blocks - 1) * owned * vector_bytes);
    arrived[warp].wait(0);
    for_each_piece([&](int owner, unsigned place, auto at) {
      if (owner != own) return;
#pragma unroll
      for (int sender = 0; sender < blocks - 1; ++sender) {
        const auto part = load<count>(shared_pointer<float>(place + sender * sender_bytes));
#pragma unroll
        for (int j = 0; j < count; ++j) at(j) += part[j];
      }
    });
  }
};

}  // namespace autotune::gemm

// Split-K in a cluster along the grid's x, for a block that has one large tile. Sums are pushed as
// in `PushedSplitK`, but they need no buffer of their own, and a narrow tile is shared out evenly.
//
// A warp's accumulators are `squares` of 16 by 16. The blocks take turns to own the squares of all
// warps. The owners' mailboxes take the place of the pipeline's stages, with 1024 bytes for each
// square, and the squares rounded up to a multiple of `blocks`.
#pragma once

#include <autotune/divide.cuh>
#include <autotune/gemm/pushed_split_k.cuh>
#include <autotune/opaque.cuh>
#include <autotune/vector.cuh>

namespace autotune::gemm {

// It lies in shared memory. The warps that take part are numbered from 0, and all others must exit.
template <int blocks, int squares>
struct ClusterReduceScatter {
  Barrier received;

  // One thread calls this, and then the whole block calls `fence_barrier_init`.
  __device__ __forceinline__ void init(int warps) {
    if (blocks == 1) return;
    received.init(1);
    received.arrive_expecting(ceil_div(warps * squares - blockIdx.x, blocks) * (blocks - 1) * 1024);
  }

  static __device__ __forceinline__ int first_owned(int warp) {
    return blocks > 1 ? (blockIdx.x + (blocks - 1) * warp * squares) % blocks : 0;
  }

  __device__ __forceinline__ void scatter(const float (&acc)[8 * squares], unsigned warp) {
    if (blocks == 1) return;
    const unsigned first = opaque(mailbox(0, blockIdx.x)), barrier = opaque(received.address());
    leave_cluster();  // Every block is now done with its stages.
#pragma unroll
    for (int square = 0; square < squares; ++square) {
      const unsigned number = warp * squares + square, owner = number % blocks;
      const unsigned to = first + (number - owner) * 1024;
      const float* sums = acc + 8 * square;
      if (owner == blockIdx.x) {  // The same lane reads these back.
        store<4>(shared_pointer<float>(to), {sums[0], sums[1], sums[2], sums[3]});
        store<4>(shared_pointer<float>(to + 512), {sums[4], sums[5], sums[6], sums[7]});
      } else {
        const unsigned remote = in_block(owner, to), done = in_block(owner, barrier);
        push<4>(remote, [=](int i) { return sums[i]; }, done);
        push<4>(remote + 512, [=](int i) { return sums[4 + i]; }, done);
      }
    }
    received.wait(0);
  }

  // Calls `visit(square, sums)` for each square that the block owns, with the lane's accumulators.
  template <class Visit>
  __device__ __forceinline__ void for_each_sum(const float (&acc)[8 * squares], unsigned warp,
                                               Visit visit) const {
#pragma unroll
    for (int turn = 0; turn < squares; turn += blocks) {
      const int square = first_owned(warp) + turn;
      if (squares % blocks != 0 && square >= squares) break;
      Vector<float, 8> sums;
      if constexpr (blocks == 1) {
#pragma unroll
        for (int i = 0; i < 8; ++i) sums[i] = acc[8 * turn + i];
      } else {
        sums = letter(warp * squares + square, 0);
#pragma unroll
        for (int sender = 1; sender < blocks; ++sender) {
          add_to(sums, letter(warp * squares + square, sender));
        }
      }
      visit(square, sums);
    }
  }

 private:
  // The lane's first four sums. The other four lie 512 bytes on.
  static __device__ __forceinline__ unsigned mailbox(unsigned number, int sender) {
    return stages_base() + (number / blocks * blocks + sender) * 1024 + lane_index() * 16;
  }

  static __device__ __forceinline__ Vector<float, 8> letter(unsigned number, int sender) {
    const float* first = shared_pointer<float>(mailbox(number, 0)) + 256 * sender;
    Vector<float, 8> sums;
    store(&sums[0], load<4>(first));
    store(&sums[4], load<4>(first + 128));
    return sums;
  }
};

}  // namespace autotune::gemm

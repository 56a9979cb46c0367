// Prepares a `MatrixLoader`'s stages of float32 for the tensor cores, which take it only K-major.
//
// Some warps stand between the producer and the consumers. They transpose an MN-major operand in
// place, and for 3xTF32 they write B's small parts.
#pragma once

#include <autotune/gemm/matrix.cuh>
#include <autotune/gemm/tf32x3.cuh>

namespace autotune::gemm {

// It lies in shared memory. A consumer calls its `consumer_wait`, in place of the pipeline's.
template <class Config, int warps>
struct Tf32Preparer {
  // A square is 32 rows of a K-tile, which is one box of an MN-major operand.
  static constexpr int square_bytes = 32 * 128;
  static constexpr int a_squares = Config::a_mn_major ? Config::tile_m / 32 : 0;
  static constexpr int b_squares =
      Config::b_mn_major || Config::has_small_parts ? Config::tile_n / 32 : 0;

  Barrier done[Config::max_stages];

  // One thread calls this, before `fence_barrier_init`.
  __device__ __forceinline__ void init(int stages) {
    for (int stage = 0; stage < stages; ++stage) done[stage].init(32 * warps);
  }

  // All that one of the warps does. They take the squares in turn, from one stage into the next.
  template <class Scheduler>
  __device__ __forceinline__ void run(const MatrixLoader<Config>& loader,
                                      const Scheduler& scheduler, int warp) {
    int square = warp;
    for_each_stage(loader, scheduler, [&](PipelineState state, auto) {
      loader.pipeline().consumer_wait(state);
#pragma unroll 1
      for (; square < a_squares; square += warps) {
        prepare<true, false>(loader.address(state.stage) + square * square_bytes);
      }
#pragma unroll 1
      for (; square < a_squares + b_squares; square += warps) {
        prepare<Config::b_mn_major, Config::has_small_parts>(loader.b_address(state.stage) +
                                                             (square - a_squares) * square_bytes);
      }
      square -= a_squares + b_squares;
      fence_async_proxy();
      done[state.stage].arrive();
    });
  }

  __device__ __forceinline__ void consumer_wait(PipelineState state) {
    done[state.stage].wait(state.parity);
  }

 private:
  // Each lane makes one row of the K-major square.
  template <bool transposes, bool splits>
  static __device__ __forceinline__ void prepare(unsigned square) {
    const unsigned lane = lane_index(), row = swizzled<128>(square + 128 * lane);
    Vector<float, 4> values[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if constexpr (transposes) {
#pragma unroll
        for (int k = 4 * i; k < 4 * i + 4; ++k) {
          values[i][k % 4] = *shared_pointer<float>((square + 4 * lane ^ k % 8 * 16) + 128 * k);
        }
      } else {
        values[i] = load<4>(shared_pointer<float>(row ^ 16 * i));
      }
    }
    if (transposes) __syncwarp();
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float* place = shared_pointer<float>(row ^ 16 * i);
      if (transposes) store(place, values[i]);
      if (splits) store(place + 32 * Config::tile_n, small_parts(values[i]));
    }
  }
};

}  // namespace autotune::gemm

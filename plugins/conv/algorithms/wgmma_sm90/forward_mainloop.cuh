// The mainloop of forward.cu: a consumer warpgroup accumulates its rows of one tile over K.
#pragma once

#include "forward_pipeline.cuh"

constexpr int k_steps = ROW_BYTES / 32;  // the MMAs along K in a K-tile

struct Mainloop : ConsumerState {
  // The address of this consumer's rows of A. With a halo, each tap starts at another row.
  __device__ __forceinline__ unsigned a_rows(int tap) const {
    const unsigned row = first_row + tap_y(tap) * tiling.width.value + tap_x(tap);
    return a_stage(tiling, a_state.stage) + row * ROW_BYTES;
  }

  // Stages are released one K-tile late, so that the tensor cores always have a K-tile queued.
  __device__ __forceinline__ void mainloop() {
    unsigned previous_a, previous_b;
#pragma unroll 1
    for (int load = 0; load < a_loads; ++load) {
      a_pipeline.consumer_wait(a_state);
#pragma unroll
      for (int tap = 0; tap < taps_per_a_load; ++tap) {
        const bool has_previous = load > 0 || tap > 0;
        b_pipeline.consumer_wait(b_state);
        issue_k_tile(a_rows(tap), has_previous || starts_as_residual);
        if (tap == 0 || !B_RESIDENT) warpgroup_wait<1>();
        if (has_previous && tap == 0) a_pipeline.consumer_release(previous_a);
        if (has_previous && !B_RESIDENT) b_pipeline.consumer_release(previous_b);
        previous_b = b_state.stage;
        b_state.advance(tiling.b_stages());
      }
      previous_a = a_state.stage;
      a_state.advance();
    }
    warpgroup_wait<0>();
    a_pipeline.consumer_release(previous_a);
    B_RESIDENT ? void(b_state = {}) : b_pipeline.consumer_release(previous_b);
    fence_registers(acc);
  }

  __device__ __forceinline__ void issue_k_tile(unsigned rows, bool accumulate) {
    const auto a = matrix_descriptor<ROW_BYTES>(rows);
    const auto b = matrix_descriptor<ROW_BYTES>(b_stage(b_state.stage));
    warpgroup_arrive();
#pragma unroll
    for (int step = 0; step < k_steps; ++step) {
#pragma unroll
      for (int block = 0; block < M_BLOCKS; ++block) {
        wgmma<Element>(acc[block], a + block * 64 * ROW_BYTES / 16 + 2 * step, b + 2 * step,
                       accumulate || step > 0);
      }
    }
    warpgroup_commit();
  }

  // With 3xTF32 a consumer waits for each K-tile's MMAs, while the others keep the tensor cores
  // busy.
  __device__ __forceinline__ void mainloop_tf32x3() {
#pragma unroll 1
    for (int load = 0; load < a_loads; ++load, a_state.advance()) {
      a_pipeline.consumer_wait(a_state);
#pragma unroll 1
      for (int tap = 0; tap < taps_per_a_load; ++tap, b_state.advance(tiling.b_stages())) {
        b_is_split[b_state.stage].wait(b_state.parity);
#pragma unroll
        for (int block = 0; block < M_BLOCKS; ++block) {
          add_k_tile_tf32x3(acc[block], a_rows(tap) + block * 64 * ROW_BYTES);
        }
        if (!B_RESIDENT) b_pipeline.consumer_release(b_state.stage);
      }
      a_pipeline.consumer_release(a_state.stage);
    }
    if (B_RESIDENT) b_state = {};
  }

  // Each K-tile starts from zero and is added outside the tensor cores, which round toward zero.
  __device__ __forceinline__ void add_k_tile_tf32x3(float (&total)[TILE_N / 2], unsigned rows) {
    const int lane = lane_index();
    const unsigned row =
        swizzled<ROW_BYTES>(rows + (warp_row + lane % 16) * ROW_BYTES + lane / 16 * 16);
    FragmentA a_big[k_steps], a_small[k_steps];
#pragma unroll
    for (int step = 0; step < k_steps; ++step) {
      a_big[step] = load_matrices(shared_pointer<char>(row ^ 32 * step));
    }
    split_tf32(a_big, a_small);
    fence_registers(a_big), fence_registers(a_small);

    const auto b_big = matrix_descriptor<ROW_BYTES>(b_stage(b_state.stage));
    float part[TILE_N / 2];
    warpgroup_arrive();
#pragma unroll
    for (int step = 0; step < k_steps; ++step) {
      const auto b_small = b_big + b_tile_bytes / 16;
      wgmma<float>(part, a_small[step], b_big + 2 * step, step > 0);
      wgmma<float>(part, a_big[step], b_small + 2 * step);
    }
#pragma unroll
    for (int step = 0; step < k_steps; ++step) wgmma<float>(part, a_big[step], b_big + 2 * step);
    warpgroup_commit();
    warpgroup_wait<0>();
    fence_registers(part);
#pragma unroll
    for (int i = 0; i < TILE_N / 2; ++i) total[i] += part[i];
  }
};

// The mainloop of forward.cu: a consumer warpgroup accumulates its rows of one tile over K.
#pragma once

#include "forward_pipeline.cuh"

// The tap loop is unrolled unless its length differs between phases.
constexpr int unrolled_taps = PHASE_COUNT == 1 ? taps : 1;

struct Mainloop : ConsumerState {
  // The address of this consumer's rows of A. With a halo, each tap starts at another row.
  __device__ __forceinline__ unsigned a_rows(const Tile& tile, const KTile& k) const {
    const unsigned tap_row = tile.y.offset(k.i) * tiling.width.value + tile.x.offset(k.j);
    return a_stage(tiling, a_state.stage) + (first_row + (HALO ? tap_row : 0)) * ROW_BYTES;
  }

  // Stages are released one K-tile late, so that the tensor cores always have a K-tile queued.
  __device__ __forceinline__ void mainloop(const Tile& tile) {
    // A path that skips a loop can make ptxas copy accumulators that are still in flight.
    __builtin_assume(tile.a_loads() > 0);
    __builtin_assume(tile.taps_per_a_load() > 0);
    unsigned previous_a, previous_b;
    KTile k;
#pragma unroll 1
    for (int load = 0; load < tile.a_loads(); ++load) {
      a_pipeline.consumer_wait(a_state);
      if (HALO) k = {};
#pragma unroll unrolled_taps
      for (int tap = 0; tap < tile.taps_per_a_load(); ++tap, k.advance(tile)) {
        const bool has_previous = load > 0 || tap > 0;
        const bool accumulate = has_previous || sets_accumulators;
        if constexpr (DIAGONAL > 0) {
          issue_diagonal(a_rows(tile, k), tile.tap_index(k.i, k.j), accumulate);
        } else {
          b_pipeline.consumer_wait(b_state);
          issue_k_tile(a_rows(tile, k), accumulate);
        }
        // A stage is released only after this wait. B that is loaded once is never released, so
        // with one phase, whose taps are unrolled, only the first tap waits.
        if (tap == 0 || !B_RESIDENT || PHASE_COUNT > 1) warpgroup_wait<1>();
        if (has_previous && tap == 0) a_pipeline.consumer_release(previous_a);
        if (has_previous && !tiling.b_is_resident()) b_pipeline.consumer_release(previous_b);
        previous_b = b_state.stage;
        b_state.advance(tiling.b_stages);
      }
      previous_a = a_state.stage;
      a_state.advance(tiling.a_stages);
    }
    warpgroup_wait<0>();
    a_pipeline.consumer_release(previous_a);
    if (!tiling.b_is_resident()) b_pipeline.consumer_release(previous_b);
    fence_registers(acc);
  }

  __device__ __forceinline__ void issue_k_tile(unsigned rows, bool accumulate) {
    constexpr int b_step = b_is_n_major ? b_row_bytes : 2;  // in units of 16 bytes
    // One MMA's operands must fit in the registers that a thread has at launch.
    constexpr int parts = CONSUMER_REGISTERS > 0 && TILE_N == 256 ? 2 : 1;
    using Part = float[TILE_N / 2 / parts];
    const auto a = matrix_descriptor<ROW_BYTES>(rows);
    const auto b =
        matrix_descriptor<b_row_bytes>(b_stage(b_state.stage), b_is_n_major ? b_box_bytes : 16);
    warpgroup_arrive();
#pragma unroll
    for (int step = 0; step < K_STEPS; ++step) {
#pragma unroll
      for (int i = 0; i < M_BLOCKS * parts; ++i) {
        wgmma<Element, false, b_is_n_major>(
            reinterpret_cast<Part*>(acc)[i], a + i / parts * 64 * ROW_BYTES / 16 + 2 * step,
            b + i % parts * b_tile_bytes / parts / 16 + b_step * step, accumulate || step > 0);
      }
    }
    warpgroup_commit();
  }

  // Each 16 source channels reach only the results of their own square block.
  __device__ __forceinline__ void issue_diagonal(unsigned rows, int tap, bool accumulate) {
    constexpr int block_steps = diagonal_side / 16, b_step = b_is_n_major ? b_row_bytes : 2;
    using Square = float[diagonal_side / 2];
    const auto a = matrix_descriptor<ROW_BYTES>(rows);
    const auto b = matrix_descriptor<b_row_bytes>(b_stage(tap));
    warpgroup_arrive();
#pragma unroll
    for (int step = 0; step < K_STEPS; ++step) {
      const int square = step / block_steps, in_square = step % block_steps;
#pragma unroll
      for (int block = 0; block < M_BLOCKS; ++block) {
        wgmma<Element, false, b_is_n_major>(
            reinterpret_cast<Square*>(acc[block])[square],
            a + block * 64 * ROW_BYTES / 16 + 2 * step,
            b + square * diagonal_side * b_row_bytes / 16 + b_step * in_square,
            accumulate || in_square > 0);
      }
    }
    warpgroup_commit();
  }

  // With 3xTF32 a consumer waits for each K-tile's MMAs, while the others keep the tensor cores
  // busy.
  __device__ __forceinline__ void mainloop_tf32x3(const Tile& tile) {
#pragma unroll 1
    for (int load = 0; load < tile.a_loads(); ++load, a_state.advance(tiling.a_stages)) {
      a_pipeline.consumer_wait(a_state);
      KTile k;
#pragma unroll 1
      for (int tap = 0; tap < tile.taps_per_a_load(); ++tap, k.advance(tile)) {
        b_is_split[b_state.stage].wait(b_state.parity);
#pragma unroll
        for (int block = 0; block < M_BLOCKS; ++block) {
          add_k_tile_tf32x3(acc[block], a_rows(tile, k) + block * 64 * ROW_BYTES);
        }
        if (!tiling.b_is_resident()) b_pipeline.consumer_release(b_state.stage);
        b_state.advance(tiling.b_stages);
      }
      a_pipeline.consumer_release(a_state.stage);
    }
  }

  // Each K-tile starts from zero and is added outside the tensor cores, which round toward zero.
  __device__ __forceinline__ void add_k_tile_tf32x3(float (&total)[TILE_N / 2], unsigned rows) {
    const int lane = lane_index();
    const unsigned row =
        swizzled<ROW_BYTES>(rows + (warp_row + lane % 16) * ROW_BYTES + lane / 16 * 16);
    FragmentA a_big[K_STEPS], a_small[K_STEPS];
#pragma unroll
    for (int step = 0; step < K_STEPS; ++step) {
      a_big[step] = load_matrices(shared_pointer<char>(row ^ 32 * step));
    }
    split_tf32(a_big, a_small);
    fence_registers(a_big), fence_registers(a_small);

    const auto b_big = matrix_descriptor<ROW_BYTES>(b_stage(b_state.stage));
    float part[TILE_N / 2];
    warpgroup_arrive();
#pragma unroll
    for (int step = 0; step < K_STEPS; ++step) {
      const auto b_small = b_big + b_tile_bytes / 16;
      wgmma<float>(part, a_small[step], b_big + 2 * step, step > 0);
      wgmma<float>(part, a_big[step], b_small + 2 * step);
    }
#pragma unroll
    for (int step = 0; step < K_STEPS; ++step) wgmma<float>(part, a_big[step], b_big + 2 * step);
    warpgroup_commit();
    warpgroup_wait<0>();
    fence_registers(part);
#pragma unroll
    for (int i = 0; i < TILE_N / 2; ++i) total[i] += part[i];
  }
};

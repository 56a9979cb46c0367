// What the producers and consumers of forward.cu share: the stages in shared memory, their
// barriers, and the layout of the accumulators.
//
// Shared memory holds the stages of B, then those of A, then the K-split's reduction buffer. A
// stage is swizzled rows of ROW_BYTES: one for each output channel in B, and one for each pixel in
// A.
#pragma once

#include "forward_scheduler.cuh"

using PipelineA = Pipeline<A_STAGES>;
using PipelineB = Pipeline<B_STAGES>;
__shared__ PipelineA a_pipeline;
__shared__ PipelineB b_pipeline;

// With 3xTF32, a stage of B is ready only once these warps have written its small parts after it.
constexpr int tf32_split_warps = TF32X3 ? 2 : 0;
__shared__ Barrier b_is_split[B_STAGES];

constexpr int b_tile_bytes = TILE_N * ROW_BYTES;

__device__ __forceinline__ unsigned b_stage(unsigned stage) {
  return stages_base() + stage * b_tile_bytes * (TF32X3 ? 2 : 1);
}

__device__ __forceinline__ unsigned a_stage(const Tiling& tiling, unsigned stage) {
  return b_stage(tiling.b_stages()) + stage * tiling.a_stage_bytes;
}

// B's tensor map permutes the output channels, so that a lane accumulates vectors of `out_vector`
// consecutive ones, and a quad of lanes covers `quad_channels`.
constexpr int out_vector = 16 / sizeof(Element), quad_channels = 4 * out_vector;

// The accumulators start as the residual, unless a batch norm would then scale it.
constexpr bool starts_as_residual = RESIDUAL && !BATCH_NORM;

// The state of a consumer thread. `Mainloop` and then `Consumer` add the code that works on it.
struct ConsumerState {
  const Operands& operands;
  const Shape& shape;
  const Tiling& tiling;
  // The first row of the warpgroup in the tile, and of the warp in each block of 64 rows.
  const int first_row = threadIdx.x / 128 * M_BLOCKS * 64, warp_row = threadIdx.x / 32 % 4 * 16;
  float acc[M_BLOCKS][TILE_N / 2];  // in the layout of wgmma.cuh
  PipelineA::State a_state;
  PipelineB::State b_state;
};

// What the producers and consumers of forward.cu share: the stages in shared memory, their
// barriers, and the layout of the accumulators.
//
// Shared memory holds the stages of B, then those of A, then the K-split's reduction buffer. A
// stage of A is one swizzled row of ROW_BYTES for each pixel.
#pragma once

#include "forward_scheduler.cuh"

using PipelineA = Pipeline<MAX_A_STAGES>;
using PipelineB = Pipeline<MAX_B_STAGES>;
__shared__ PipelineA a_pipeline;
__shared__ PipelineB b_pipeline;

// With 3xTF32, a stage of B is ready only once these warps have written its small parts after it.
constexpr int tf32_split_warps = TF32X3 ? 2 : 0;
__shared__ Barrier b_is_split[MAX_B_STAGES];

enum class LayoutB {
  k_major,   // one row of ROW_BYTES for each result channel
  permuted,  // the same, in an order that gives each lane 16 bytes of consecutive results
  n_major,   // one row for each source channel, which is how a data gradient finds the weights
};
constexpr bool b_is_permuted = LayoutB::B_LAYOUT == LayoutB::permuted;
constexpr bool b_is_n_major = LayoutB::B_LAYOUT == LayoutB::n_major;

// Narrow groups make B block-diagonal. Only its square blocks of this side are kept and multiplied.
constexpr int diagonal_side = DIAGONAL > 16 ? DIAGONAL : 16;

// An N-major stage is cut along N into boxes, each as wide as its swizzle.
constexpr int b_row_bytes = DIAGONAL           ? 2 * diagonal_side
                            : !b_is_n_major    ? ROW_BYTES
                            : TILE_N % 64 == 0 ? 128
                                               : 64;
constexpr int b_box_bytes = row_channels * b_row_bytes;
constexpr int b_tile_bytes = TILE_N * (DIAGONAL ? b_row_bytes : ROW_BYTES);

__device__ __forceinline__ unsigned b_stage(unsigned stage) {
  return stages_base() + stage * b_tile_bytes * (TF32X3 ? 2 : 1);
}

__device__ __forceinline__ unsigned a_stage(const Tiling& tiling, unsigned stage) {
  return b_stage(tiling.b_stages) + stage * tiling.a_stage_bytes;
}

// A lane writes vectors of `out_vector` results, and a quad of lanes covers `quad_channels`.
constexpr int out_vector = sizeof(Element) == 2 ? 8 : b_is_permuted ? 4 : 2;
constexpr int quad_channels = 4 * out_vector;

// The accumulators start as the residual, unless it is added late. With 3xTF32 they otherwise start
// as zeros. In all other cases the first MMA overwrites them.
constexpr bool starts_as_residual = RESIDUAL && !LATE_RESIDUAL;
constexpr bool sets_accumulators = starts_as_residual || TF32X3;

// The state of a consumer thread. `Mainloop` and then `Consumer` add the code that works on it.
struct ConsumerState {
  const Operands& operands;
  const Shape& shape;
  const Tiling& tiling;
  const Columns columns{tiling};
  // The first row of the warpgroup in the tile, and of the warp in each block of 64 rows.
  const int first_row = threadIdx.x / 128 * M_BLOCKS * 64, warp_row = threadIdx.x / 32 % 4 * 16;
  float acc[M_BLOCKS][TILE_N / 2];  // in the layout of wgmma.cuh
  PipelineA::State a_state;
  PipelineB::State b_state;

  __device__ __forceinline__ void clear_accumulators() {
#pragma unroll
    for (int i = 0; i < M_BLOCKS * TILE_N / 2; ++i) acc[i / (TILE_N / 2)][i % (TILE_N / 2)] = 0;
  }
};

// Prefetches two streamed operands for as long as the previous kernel still runs.
//
// A block's own loads wait behind whatever it has asked the L2 for. So it asks at about the pace
// that memory keeps, and stops once it may begin.
#pragma once

#include <autotune/overlap.cuh>

// The start of each operand is cut into `count` pieces, which the first `blocks` take in turn.
struct Pieces {
  unsigned a_bytes, b_bytes, count, blocks;
};

// It lies in shared memory.
struct HeadStart {
  static constexpr unsigned cycles_per_piece = 300;
  int is_over;

  __device__ __forceinline__ void init() { is_over = 0; }
  __device__ __forceinline__ void end() { atomicExch(&is_over, 1); }

  __device__ __forceinline__ void prefetch_until_over(const void* a, const void* b,
                                                      const Pieces& pieces) {
    const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    if (block >= pieces.blocks) return;
#pragma unroll 1
    for (unsigned piece = block; piece < pieces.count; piece += pieces.blocks) {
      const unsigned start = clock();
      autotune::prefetch(static_cast<const char*>(a) + piece * pieces.a_bytes, pieces.a_bytes);
      autotune::prefetch(static_cast<const char*>(b) + piece * pieces.b_bytes, pieces.b_bytes);
      do {
        if (atomicAdd(&is_over, 0)) return;
      } while (unsigned(clock()) - start < cycles_per_piece);
    }
  }
};

// The direct algorithm: plain multiply-adds from global memory, with no shared memory or barrier.
// It suits tiny matrices, outer products and the CPU.
//
// Each thread computes one tile in registers. Threads run over N, then M, then the batch.
//
//   TILE_M, TILE_N  a thread's tile
//   VECTOR          the elements along K in one load
//   OUT_VECTOR      the elements in one store
//   THREADS         the block's size
#include "../geometry.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
    matmul_direct(Operands operands, Shape shape, TileGrid grid) {
  const TileIndex tile(grid, Index(blockIdx.x) * THREADS + threadIdx.x);
  const Gemm gemm(operands, shape, tile.item);
  const Index row = tile.row * TILE_M, column = tile.column * TILE_N;
  await_operands(operands, shape);
  if (tile.item >= shape.count) return;

  Accumulator acc[TILE_M][TILE_N] = {};
  constexpr int unrolled = ceil_div(16, TILE_M * TILE_N * VECTOR);
  simt_mainloop<VECTOR, unrolled>(gemm, row, column, {0, gemm.k}, acc);
#pragma unroll
  for (int i = 0; i < TILE_M; ++i) {
#pragma unroll
    for (int j = 0; j < TILE_N; j += OUT_VECTOR) {
      if (row + i >= gemm.m || column + j >= gemm.n) continue;
      Vector<Accumulator, OUT_VECTOR> sums;
#pragma unroll
      for (int v = 0; v < OUT_VECTOR; ++v) sums[v] = acc[i][j + v];
      write_output(operands, sums, {int(column + j), gemm.offset(row + i, column + j)});
    }
  }
}

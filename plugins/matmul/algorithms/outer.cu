// Outer products, and others with so short a K that writing the output is all of the work.
//
// A thread keeps a vector of B's columns in registers, and steps down a few rows. Threads run
// over N, then M, then the batch.
//
//   K           that of the product
//   ROWS        the rows of a thread
//   B_VECTOR    the elements in one load of B
//   OUT_VECTOR  the elements in one store
//   THREADS     the block's size
#include "../geometry.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
    matmul_outer(Operands operands, Shape shape, TileGrid grid) {
  const TileIndex tile(grid, Index(blockIdx.x) * THREADS + threadIdx.x);
  const Gemm gemm(operands, shape, tile.item);
  const Index first = tile.row * ROWS, column = tile.column * OUT_VECTOR;
  await_operands(operands, shape);
  if (tile.item >= shape.count) return;

  Accumulator a[ROWS][K];
  Vector<Element, OUT_VECTOR> b[K];
#pragma unroll
  for (int k = 0; k < K; ++k) {
#pragma unroll
    for (int j = 0; j < OUT_VECTOR; j += B_VECTOR) {
      store(&b[k][j], load<B_VECTOR>(gemm.b.at(column + j, k)));
    }
#pragma unroll
    for (int i = 0; i < ROWS; ++i) a[i][k] = *gemm.a.at(min(first + i, gemm.m - 1), k);
  }
  const auto affine = affine_of(operands).at<OUT_VECTOR>(column);
#pragma unroll
  for (int i = 0; i < ROWS; ++i) {
    Vector<Accumulator, OUT_VECTOR> sums = {};
#pragma unroll
    for (int k = 0; k < K; ++k) {
#pragma unroll
      for (int j = 0; j < OUT_VECTOR; ++j) sums[j] += a[i][k] * Accumulator(b[k][j]);
    }
    write_output(operands, affine, sums,
                 {int(column), gemm.offset(first + i, column), first + i < gemm.m});
  }
}

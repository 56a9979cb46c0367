// Any pass of any convolution, in plain arithmetic straight from global memory.
//
// A thread computes TILE_M rows by TILE_N columns of the product in product.cuh, and reads VECTOR
// terms at a time. Threads run over columns, then groups, then phases, then rows, so that
// neighbours touch neighbouring channels. With SPLIT, blocks along z share the depth.
#include "sums.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
    conv_direct(Operands operands, Shape shape, Partials partials) {
  constexpr Index column_tiles = (Product::columns + TILE_N - 1) / TILE_N;
  const Index item = Index(blockIdx.x) * THREADS + threadIdx.x;
  const Index column = item % column_tiles * TILE_N, rest = item / column_tiles / groups;
  const int group = item / column_tiles % groups;
  const Product product(operands, shape, group, rest % PHASE_COUNT);
  const Index row = rest / PHASE_COUNT * TILE_M;

  await_previous_kernel();
  if (row >= product.rows) return;
  Sum sums[TILE_M][TILE_N] = {};
  constexpr int unrolled = ceil_div(16, TILE_M * TILE_N * VECTOR);
  add_terms<VECTOR, unrolled>(product, row, column, share_of<SPLIT, VECTOR>(product.depth), sums);

#pragma unroll
  for (int i = 0; i < TILE_M; ++i) {
    Index offset;
    if (!product.locate(row + i, offset)) continue;
#pragma unroll
    for (int j = 0; j < TILE_N; ++j) {
      if (column + j >= Product::columns) continue;
      const int channel = group * Product::columns + column + j;
      deliver<SPLIT, 1>(operands, partials, offset + column + j, channel, {sums[i][j]});
    }
  }
}

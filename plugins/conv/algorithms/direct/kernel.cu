// The direct algorithm: any pass of any convolution, in plain multiply-adds from global memory.
//
// Each thread computes one tile of the GEMM in gemm_view.cuh, in registers. Threads run over N,
// then groups, then phases, then M, so that neighbouring threads touch neighbouring channels.
//
//   TILE_M, TILE_N  a thread's tile
//   VECTOR          the elements along K in one load
//   SPLIT_K         whether blocks along z divide K among them
//   THREADS         the block's size
#include "../../common/simt_mma.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
    conv_direct(Operands operands, Shape shape, Partials partials) {
  constexpr Index column_tiles = (Gemm::n + TILE_N - 1) / TILE_N;
  const Index item = Index(blockIdx.x) * THREADS + threadIdx.x;
  const Index column = item % column_tiles * TILE_N, rest = item / column_tiles / groups;
  const int group = item / column_tiles % groups;
  const Gemm gemm(operands, shape, group, rest % PHASE_COUNT);
  const Index row = rest / PHASE_COUNT * TILE_M;

  await_previous_kernel();
  if (row >= gemm.m) return;
  Accumulator acc[TILE_M][TILE_N] = {};
  constexpr int unrolled = ceil_div(16, TILE_M * TILE_N * VECTOR);
  const Range k_range = split_k_range<SPLIT_K, VECTOR>(gemm.k);
  simt_mainloop<VECTOR, unrolled>(gemm, row, column, k_range, acc);

  Accumulator checksum = 0;
#pragma unroll
  for (int i = 0; i < TILE_M; ++i) {
    Index offset;
    if (!gemm.locate_row(row + i, offset)) continue;
#pragma unroll
    for (int j = 0; j < TILE_N; ++j) {
      if (column + j >= Gemm::n) continue;
      const int channel = group * Gemm::n + column + j;
      write_result<SPLIT_K, 1>(operands, partials, offset + column + j, channel, {acc[i][j]});
      checksum += acc[i][j];
    }
  }
  if (!overhangs || checksum == checksum) return;

#pragma unroll 1
  for (int element = 0; element < TILE_M * TILE_N; ++element) {
    const Index i = row + element / TILE_N, j = column + element % TILE_N;
    Index offset;
    if (!gemm.locate_row(i, offset) || j >= Gemm::n) continue;
    const Accumulator sum = simt_dot(gemm, i, j, k_range);
    write_result<SPLIT_K, 1>(operands, partials, offset + j, group * Gemm::n + j, {sum});
  }
}

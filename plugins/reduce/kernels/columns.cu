// A sum, maximum or minimum along an axis that is not the last.
//
// A block is `lanes` wide and `depth` deep, a power of two. A lane has one chunk of VECTOR
// neighbouring columns, so a warp's loads are contiguous. The threads under it take the chunk's
// rows in turn, with LOADS in flight each, and merge their totals through shared memory.
// pass.cuh has the layout.
#include "total.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
    reduce_columns(Pass pass, Divisor lanes, int depth) {
  unsigned level = threadIdx.x;
  const Index item = Index(blockIdx.x) * lanes.value + take_coordinate(level, lanes);
  const Chunk<VECTOR> chunk(pass, item);

  Total totals[VECTOR];
#pragma unroll
  for (Total& total : totals) total = Total::empty();

  pass.await_input();
#pragma unroll 1
  for (int first = level; first < chunk.length; first += LOADS * depth) {
    Loaded loaded[LOADS];
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      if (first + i * depth < chunk.length) loaded[i] = Loaded::load(chunk.at(first + i * depth));
    }
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      if (first + i * depth >= chunk.length) break;
#pragma unroll
      for (int j = 0; j < VECTOR; ++j) totals[j].add(loaded[i][j], first + i * depth);
    }
  }

  __shared__ Total posted[VECTOR][THREADS];
  for (int half = depth / 2; half > 0; half /= 2) {
#pragma unroll
    for (int j = 0; j < VECTOR; ++j) {
      if (level >= half && level < 2 * half) posted[j][threadIdx.x] = totals[j];
    }
    __syncthreads();
#pragma unroll
    for (int j = 0; j < VECTOR; ++j) {
      if (level < half) totals[j] = totals[j] + posted[j][threadIdx.x + half * lanes.value];
    }
  }
  if (level == 0 && item < pass.items) write(chunk, totals);
}

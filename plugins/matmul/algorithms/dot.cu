// A vector times a K-major matrix. Each output is the dot product of one row, which `lanes` threads
// share: a part of a warp, or the whole block. vector.cuh lists the macros.
//
// The second launch bound stops the compiler from saving registers by making one load at a time.
#include "vector.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    matmul_dot(Operands operands, Shape shape, Partials partials, Divisor outputs, Divisor lanes) {
  Index item = Index(blockIdx.x) * (unsigned(THREADS) / lanes) + threadIdx.x / lanes;
  const int lane = threadIdx.x & (lanes.value - 1), output = take_coordinate(item, outputs);
  const bool exists = item < shape.count;
  const MatrixVector gemm(operands, shape, exists ? item : 0);
  const Range k_range = split_k_range<SPLIT_K, 128>(gemm.k);
  const Index step = lanes.value * VECTOR;
  gemm.await(operands, shape);

  Sums sums = {};
#pragma unroll 1
  for (Index k = k_range.first + lane * VECTOR; k < k_range.end; k += LOADS * step) {
    Load matrix[LOADS] = {}, vector[LOADS] = {};
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      if (k + i * step < k_range.end) matrix[i] = Load::load(gemm.matrix(output, k + i * step));
    }
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      if (k + i * step < k_range.end) vector[i] = Load::load(gemm.vector(k + i * step));
    }
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
#pragma unroll
      for (int v = 0; v < VECTOR; ++v) {
        sums[v] += Accumulator(matrix[i][v]) * Accumulator(vector[i][v]);
      }
    }
  }
  Accumulator sum = 0;
#pragma unroll
  for (int v = 0; v < VECTOR; ++v) sum += sums[v];
  sum = lanes.value > 32 ? block_reduce(sum, Plus{}) : warp_reduce(sum, Plus{}, lanes.value);
  if (exists && lane == 0) gemm.write(operands, partials, output, sum);
}

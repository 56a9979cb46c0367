// A vector times a matrix whose rows run along the outputs, as a sum of scaled rows.
//
// A block is LANES vectors wide, and its rows of threads take the matrix's rows in turn. vector.cuh
// lists the other macros.
#include "vector.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1024 / THREADS)
    matmul_axpy(Operands operands, Shape shape, Partials partials, Divisor across) {
  constexpr int depth = THREADS / LANES;
  Index item = blockIdx.x;
  const Index first = Index(take_coordinate(item, across)) * LANES * VECTOR;
  const MatrixVector gemm(operands, shape, item);
  const Index output = min(first + threadIdx.x % LANES * VECTOR, gemm.outputs() - VECTOR);
  const Range k_range = split_k_range<SPLIT_K, 1>(gemm.k);
  gemm.await(operands, shape);

  Sums sums = {};
#pragma unroll 1
  for (Index k = k_range.first + threadIdx.x / LANES; k < k_range.end; k += LOADS * depth) {
    Load matrix[LOADS] = {};
    Element vector[LOADS] = {};
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      if (k + i * depth >= k_range.end) continue;
      matrix[i] = Load::load(gemm.matrix(output, k + i * depth));
      vector[i] = *gemm.vector(k + i * depth);
    }
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
#pragma unroll
      for (int v = 0; v < VECTOR; ++v)
        sums[v] += Accumulator(matrix[i][v]) * Accumulator(vector[i]);
    }
  }

  __shared__ Sums warp_sums[THREADS / 32][LANES];
#pragma unroll
  for (int flip = LANES; flip < 32; flip *= 2) add_to(sums, shuffle_xor(sums, flip));
  if (lane_index() < LANES) warp_sums[threadIdx.x / 32][lane_index()] = sums;
  __syncthreads();
  if (threadIdx.x >= LANES * VECTOR || first + threadIdx.x >= gemm.outputs()) return;
  Accumulator sum = 0;
#pragma unroll
  for (const auto& warp : warp_sums) sum += warp[threadIdx.x / VECTOR][threadIdx.x % VECTOR];
  gemm.write(operands, partials, first + threadIdx.x, sum);
}

// A matrix times a vector, on either side. Every thread has several wide loads of the matrix in
// flight, and the order of addition is fixed.
//
// `matmul_dot` takes a K-major matrix. `lanes` threads share each of its rows.
// `matmul_axpy` takes the other kind. A block is LANES vectors wide, and its rows of threads take
// the matrix's rows in turn.
//
//   MATRIX_IS_A  whether the vector is B
//   VECTOR       the elements in one load of the matrix
//   LOADS        the loads that a thread has in flight
//   THREADS      the block's size
//   SPLIT_K      whether blocks along z divide K among them
#include <autotune/packed.cuh>
#include <autotune/reduce.cuh>

#include "../geometry.cuh"

using Load = Packed<Element, VECTOR>;
using Sums = Vector<Accumulator, VECTOR>;

struct MatrixVector : Gemm {
  using Gemm::Gemm;

  __device__ __forceinline__ Index outputs() const { return MATRIX_IS_A ? m : n; }
  __device__ __forceinline__ const Element* matrix(Index output, Index k) const {
    return MATRIX_IS_A ? a.at(output, k) : b.at(output, k);
  }
  __device__ __forceinline__ const Element* vector(Index k) const {
    return MATRIX_IS_A ? b.at(0, k) : a.at(0, k);
  }

  __device__ __forceinline__ void write(const Operands& operands, const Partials& partials,
                                        Index output, Accumulator sum) const {
    write_result<SPLIT_K, 1>(operands, partials, origin + output, MATRIX_IS_A ? 0 : output, {sum});
  }
};

#if STREAM && defined(__CUDA_ARCH__)
__device__ __forceinline__ Load load_once(const Element* p) {
  Load l;
  if constexpr (sizeof(Load) == 16) {
    if (STREAM == 1)
      asm volatile("ld.global.cs.v4.u32 {%0,%1,%2,%3}, [%4];"
                   : "=r"(l.bits.x), "=r"(l.bits.y), "=r"(l.bits.z), "=r"(l.bits.w)
                   : "l"(p));
    else
      asm volatile("ld.global.L1::no_allocate.L2::256B.v4.u32 {%0,%1,%2,%3}, [%4];"
                   : "=r"(l.bits.x), "=r"(l.bits.y), "=r"(l.bits.z), "=r"(l.bits.w)
                   : "l"(p));
  }
  return l;
}
#else
#define load_once Load::load
#endif

#ifndef LANES

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    matmul_dot(Operands operands, Shape shape, Partials partials, Divisor outputs, Divisor lanes,
               Streams streams) {
  Index item = Index(blockIdx.x) * (unsigned(THREADS) / lanes) + threadIdx.x / lanes;
  const int lane = threadIdx.x & (lanes.value - 1), output = take_coordinate(item, outputs);
  const bool exists = item < shape.count;
  const MatrixVector gemm(operands, shape, exists ? item : 0);
  const Range k_range = split_k_range<SPLIT_K, 128>(gemm.k);
  const Index step = lanes.value * VECTOR;
  await_operands(operands, shape);
  streams.prefetch_ahead(operands, shape);

  Sums sums = {};
#pragma unroll 1
  for (Index k = k_range.first + lane * VECTOR; k < k_range.end; k += LOADS * step) {
    Load matrix[LOADS] = {}, vector[LOADS] = {};
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      if (k + i * step < k_range.end) matrix[i] = load_once(gemm.matrix(output, k + i * step));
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

#else

extern "C" __global__ void __launch_bounds__(THREADS, 1024 / THREADS)
    matmul_axpy(Operands operands, Shape shape, Partials partials, Divisor across) {
  constexpr int depth = THREADS / LANES;
  Index item = blockIdx.x;
  const Index first = Index(take_coordinate(item, across)) * LANES * VECTOR;
  const MatrixVector gemm(operands, shape, item);
  const Index output = min(first + threadIdx.x % LANES * VECTOR, gemm.outputs() - VECTOR);
  const Range k_range = split_k_range<SPLIT_K, 1>(gemm.k);
  await_operands(operands, shape);

  Sums sums = {};
#pragma unroll 1
  for (Index k = k_range.first + threadIdx.x / LANES; k < k_range.end; k += LOADS * depth) {
    Load matrix[LOADS] = {};
    Element vector[LOADS] = {};
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      if (k + i * depth >= k_range.end) continue;
      matrix[i] = load_once(gemm.matrix(output, k + i * depth));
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

#endif

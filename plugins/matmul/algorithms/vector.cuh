// What dot.cu and axpy.cu share: a product whose M or N is 1. In both, every thread has several
// wide loads of the matrix in flight, and the order of addition is fixed.
//
//   MATRIX_IS_A  whether the vector is B
//   VECTOR       the elements in one load of the matrix
//   LOADS        the loads that a thread has in flight
//   THREADS      the block's size
//   SPLIT_K      whether blocks along z divide K among them
#pragma once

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

  // Every block ends by reading the bias, which should not have to come from memory then.
  __device__ __forceinline__ void await(const Operands& operands, const Shape& shape) const {
    if (BIAS) prefetch_head(operands.bias, n);
    await_operands(operands, shape);
  }

  __device__ __forceinline__ void write(const Operands& operands, const Partials& partials,
                                        Index output, Accumulator sum) const {
    write_result<SPLIT_K, 1>(operands, partials, origin + output, MATRIX_IS_A ? 0 : output, {sum});
  }
};

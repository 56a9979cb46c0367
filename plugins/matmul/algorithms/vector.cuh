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

  // Loads what the epilogue needs for one output, so that it does not wait at the end.
  __device__ __forceinline__ auto writer(const Operands& operands, const Partials& partials,
                                         Index output) const {
    const RowPlace<Index> place{MATRIX_IS_A ? 0 : int(min(output, n - 1)), origin + output};
    const auto affine = step_if<!SPLIT_K>(affine_of(operands)).at<1>(place.column);
    return [&operands, &partials, affine, place](Accumulator sum) {
      if (SPLIT_K) write_result<true, 1>(operands, partials, place.offset, place.column, {sum});
      if (!SPLIT_K) write_output<1>(operands, affine, {sum}, place);
    };
  }
};

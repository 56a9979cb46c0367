// The MMAs with which a warpgroup adds one K-tile to its accumulators, and how they find A and B.
//
// An operand tile has `is_mn_major`, and `descriptors()`. That returns a function of `(mn, step)`,
// which describes the part from row `mn` of A or column `mn` of B, and the step-th 32 bytes of K.
//
// A tile MMA has `issue(acc, a, b, accumulate)`, where `acc` is [m64_tiles][N / 2] in the layout of
// wgmma.cuh. If it `is_async`, the MMAs are one committed group, and still run when it returns.
#pragma once

#include <autotune/gemm/pipeline.cuh>
#include <autotune/wgmma.cuh>

namespace autotune::gemm {

// One swizzled row of K for each row of A or column of B.
template <int row_bytes>
struct KMajorTile {
  static constexpr bool is_mn_major = false;
  unsigned address;

  __device__ __forceinline__ auto descriptors() const {
    const auto start = matrix_descriptor<row_bytes>(address);
    return [=](int mn, int step) { return start + mn * row_bytes / 16 + 2 * step; };
  }

  // The calling warp's 16 rows from `first` on, as A in registers.
  __device__ __forceinline__ FragmentA load_fragment(int first, int step) const {
    const int lane = lane_index();
    const unsigned row =
        swizzled<row_bytes>(address + (first + lane % 16) * row_bytes + lane / 16 * 16);
    return load_matrices(shared_pointer<char>(row ^ 32 * step));
  }
};

// One swizzled row for each element of K, in 16-bit floats. A tile that is wider than a row is cut
// into boxes, which lie `box_bytes` apart.
template <int row_bytes, int box_bytes>
struct MnMajorTile {
  static constexpr bool is_mn_major = true;
  unsigned address;

  __device__ __forceinline__ auto descriptors() const {
    const auto start = matrix_descriptor<row_bytes>(address, box_bytes);
    return [=](int mn, int step) {
      return start + 2 * mn / row_bytes * box_bytes / 16 + row_bytes * step;
    };
  }
};

// A dense product over `k_steps` times 32 bytes of K. One MMA's operands must fit in the registers
// that a thread has at launch, so a kernel that raises them later may cut N into `n_parts`.
template <class Element, int k_steps, int n_parts = 1>
struct DenseMma {
  static constexpr bool is_async = true;

  template <int m64_tiles, int count, class A, class B>
  static __device__ __forceinline__ void issue(float (&acc)[m64_tiles][count], const A& a,
                                               const B& b, bool accumulate) {
    using Part = float[count / n_parts];
    const auto a_at = a.descriptors();
    const auto b_at = b.descriptors();
    warpgroup_arrive();
#pragma unroll
    for (int step = 0; step < k_steps; ++step) {
#pragma unroll
      for (int i = 0; i < m64_tiles * n_parts; ++i) {
        wgmma<Element, A::is_mn_major, B::is_mn_major>(
            reinterpret_cast<Part*>(acc)[i], a_at(i / n_parts * 64, step),
            b_at(i % n_parts * 2 * count / n_parts, step), accumulate || step > 0);
      }
    }
    warpgroup_commit();
  }
};

// A product of 16-bit floats with a block-diagonal B, of which only the squares are kept. Each has
// `side` rows of `side` elements, and they lie one after another.
template <class Element, int k_steps, int side>
struct BlockDiagonalMma {
  static constexpr bool is_async = true;

  template <int m64_tiles, int count, class A, class B>
  static __device__ __forceinline__ void issue(float (&acc)[m64_tiles][count], const A& a,
                                               const B& b, bool accumulate) {
    constexpr int square_steps = side / 16, square_bytes = 2 * side * side;
    using Square = float[side / 2];
    const auto a_at = a.descriptors();
    const auto b_at = b.descriptors();
    warpgroup_arrive();
#pragma unroll
    for (int step = 0; step < k_steps; ++step) {
      const int square = step / square_steps, in_square = step % square_steps;
#pragma unroll
      for (int m = 0; m < m64_tiles; ++m) {
        wgmma<Element, A::is_mn_major, B::is_mn_major>(
            reinterpret_cast<Square*>(acc[m])[square], a_at(64 * m, step),
            b_at(0, in_square) + square * square_bytes / 16, accumulate || in_square > 0);
      }
    }
    warpgroup_commit();
  }
};

}  // namespace autotune::gemm

// A warp's tile of accumulators on `mma.sync`.
//
// In 3xTF32 each float32 is split into a big and a small TF32, and three MMAs keep all but the
// product of the small parts. Tensor cores round toward zero as they accumulate, so each short
// chunk of MMAs starts from zero, and is added to the accumulators by ordinary additions. An
// infinite input becomes a NaN, so the kernel must recompute a result that is not finite.
#pragma once

#include <autotune/mma.cuh>

namespace autotune::gemm {

// The K of one MMA.
template <class Element>
constexpr int mma_k_of = 32 / sizeof(Element);

template <class Element, bool tf32x3, int rows, int columns>
struct WarpMma {
  using Accumulators = Vector<Wide<Element>, 4>[rows][columns];
  using FragmentsA = FragmentA[rows];
  using FragmentsB = FragmentB[columns];

  Accumulators acc = {};

  // Accumulates `k_steps` MMAs along K. `load_fragments(step, a, b)` loads the fragments of each.
  template <int k_steps, class Load>
  __device__ __forceinline__ void accumulate(Load load_fragments) {
    Accumulators chunk_acc = {};
#pragma unroll
    for (int step = 0; step < k_steps; ++step) {
      FragmentsA a, a_small;
      FragmentsB b, b_small;
      load_fragments(step, a, b);
      if (sizeof(Element) == 4) {
        split_tf32(a, a_small);
        split_tf32(b, b_small);
      }
      if (tf32x3) {
        mma<Element>(chunk_acc, a_small, b);
        mma<Element>(chunk_acc, a, b_small);
      }
      mma<Element>(tf32x3 ? chunk_acc : acc, a, b);
    }
    if (!tf32x3) return;
#pragma unroll
    for (int i = 0; i < rows * columns * 4; ++i) {
      acc[i / 4 / columns][i / 4 % columns][i % 4] +=
          chunk_acc[i / 4 / columns][i / 4 % columns][i % 4];
    }
  }
};

// One load takes 16 rows of A, or 16 columns of B, by an MMA's K. A lane gets four words, each from
// one quarter of that tile, and they form one A fragment or two B fragments.
struct Quarter {
  int mn, k;
};

template <class Element, bool is_a>
__device__ __forceinline__ Quarter quarter(int word) {
  return {(is_a ? word % 2 : word / 2) * 8, (is_a ? word / 2 : word % 2) * (mma_k_of<Element> / 2)};
}

template <int columns>
__device__ __forceinline__ void set_b_pair(FragmentB (&b)[columns], int pair,
                                           const Vector<unsigned, 4>& words) {
  b[2 * pair] = {words[0], words[1]};
  b[2 * pair + 1] = {words[2], words[3]};
}

}  // namespace autotune::gemm

// A tile MMA of 16-bit floats that takes A through registers, where a prologue changes it.
//
// The tile of A is a `KMajorTile` that also has `prologue(first, step)`. That loads what is needed
// for the same part as `load_fragment`, and returns a function that changes such a fragment.
#pragma once

#include <autotune/gemm/tile_mma.cuh>

namespace autotune::gemm {

// Each step's prologue runs while the tensor cores multiply the step before. No MMA may outlast its
// K-tile, since ptxas would give the registers that it reads to the next one.
template <class Element, int k_steps>
struct PrologueMma {
  static constexpr bool is_async = false;

  template <int m64_tiles, int count, class A, class B>
  static __device__ __forceinline__ void issue(float (&acc)[m64_tiles][count], const A& a,
                                               const B& b, bool accumulate) {
    constexpr int mmas = k_steps * m64_tiles;
    const auto b_at = b.descriptors();
    const auto first_row = [](int i) { return i % m64_tiles * 64 + threadIdx.x / 32 % 4 * 16; };
    FragmentA fragments[mmas];
#pragma unroll
    for (int i = 0; i < mmas; ++i) fragments[i] = a.load_fragment(first_row(i), i / m64_tiles);
    auto next = a.prologue(first_row(0), 0);
#pragma unroll
    for (int i = 0; i < mmas; ++i) {
      const int step = i / m64_tiles;
      const auto prologue = next;
      if (i + 1 < mmas) next = a.prologue(first_row(i + 1), (i + 1) / m64_tiles);
      prologue(fragments[i]);
      fence_registers(fragments[i]);
      warpgroup_arrive();
      wgmma<Element>(acc[i % m64_tiles], fragments[i], b_at(0, step), accumulate || step > 0);
    }
    warpgroup_commit();
    warpgroup_wait<0>();
    fence_registers(acc);
  }
};

}  // namespace autotune::gemm

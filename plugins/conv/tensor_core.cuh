// A warp's tile of sums on tensor cores, at the precision that the problem asks for.
//
// With TRIPLE, each float32 is split into a TF32 and a remainder, and three products keep all but
// the product of the remainders. Tensor cores round their sums toward zero, so each short run of
// products starts from zero and is added to the total outside them.
#pragma once

#include <autotune/mma.cuh>

#include "conv.cuh"

constexpr int step_terms = 32 / sizeof(Element);  // the depth of one `mma`

__device__ __forceinline__ int lane_index() { return threadIdx.x % 32; }

// The split makes a NaN of an infinity, so a sum that is not finite has to be done again plainly.
__device__ __forceinline__ bool needs_repair(float sum) {
  return TRIPLE && !(fabsf(sum) < infinity());
}

// Rounds floats to TF32 in place, and gives what that took off them.
template <int count, int words>
__device__ __forceinline__ void split_floats(Vector<unsigned, words> (&values)[count],
                                             Vector<unsigned, words> (&remainders)[count]) {
#pragma unroll
  for (int i = 0; i < count; ++i) {
#pragma unroll
    for (int w = 0; w < words; ++w) {
      const float value = __uint_as_float(values[i][w]);
      values[i][w] = round_to_tf32(value);
      remainders[i][w] = __float_as_uint(value - __uint_as_float(values[i][w]));
    }
  }
}

template <int rows, int columns>
struct WarpTile {
  using Sums = SumFragment[rows][columns];
  using Lefts = LeftFragment[rows];
  using Rights = RightFragment[columns];

  Sums sums = {};

  // Adds a run of `steps` products. `read(step, lefts, rights)` fetches the fragments of each.
  template <int steps, class Read>
  __device__ __forceinline__ void add(Read read) {
    Sums run = {};
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      Lefts lefts, left_remainders;
      Rights rights, right_remainders;
      read(step, lefts, rights);
      if (sizeof(Element) == 4) {
        split_floats(lefts, left_remainders);
        split_floats(rights, right_remainders);
      }
      if (TRIPLE) {
        mma<Element>(run, left_remainders, rights);
        mma<Element>(run, lefts, right_remainders);
      }
      mma<Element>(TRIPLE ? run : sums, lefts, rights);
    }
    if (!TRIPLE) return;
#pragma unroll
    for (int i = 0; i < rows * columns * 4; ++i) {
      sums[i / 4 / columns][i / 4 % columns][i % 4] += run[i / 4 / columns][i / 4 % columns][i % 4];
    }
  }
};

// Factors are read 16 lines by one step at a time, as four words: a left fragment, or two right
// ones.
struct Quarter {
  int line, term;
};

template <bool is_left>
__device__ __forceinline__ Quarter quarter(int word) {
  return {(is_left ? word % 2 : word / 2) * 8, (is_left ? word / 2 : word % 2) * (step_terms / 2)};
}

template <int columns>
__device__ __forceinline__ void set_pair(RightFragment (&rights)[columns], int pair,
                                         const Vector<unsigned, 4>& words) {
  rights[2 * pair] = {words[0], words[1]};
  rights[2 * pair + 1] = {words[2], words[3]};
}

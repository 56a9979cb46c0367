// Reductions over the threads of a warp or a block, for any accumulator that can be copied as
// bytes: a number, or a struct such as a maximum with its index.
//
// `merge(a, b)` returns the accumulator that stands for both. It must be commutative, and then all
// threads get the same bits. The order of merges is fixed, so a sum of floats is repeatable.
#pragma once

namespace autotune {

struct Plus {
  template <class Value>
  __device__ __forceinline__ Value operator()(Value a, Value b) const {
    return a + b;
  }
};

// The value of the lane whose number differs from the caller's in the bits of `flip`. The whole
// warp must call it.
template <class Value>
__device__ __forceinline__ Value shuffle_xor(Value value, int flip) {
  unsigned words[(sizeof(Value) + 3) / 4] = {};
  memcpy(words, &value, sizeof(Value));
#pragma unroll
  for (unsigned& word : words) word = __shfl_xor_sync(~0u, word, flip);
  memcpy(&value, words, sizeof(Value));
  return value;
}

// The total of each group of `lanes` neighbours, a power of two. The whole warp must call it.
template <class Accumulator, class Merge>
__device__ __forceinline__ Accumulator warp_reduce(Accumulator mine, Merge merge, int lanes = 32) {
#pragma unroll
  for (int flip = 1; flip < 32; flip *= 2) {
    if (flip >= lanes) break;
    mine = merge(mine, shuffle_xor(mine, flip));
  }
  return mine;
}

// The total of a one-dimensional block, whose size is a power of two and at least 32. The whole
// block must call it, and may call it again at once.
template <class Accumulator, class Merge>
__device__ __forceinline__ Accumulator block_reduce(Accumulator mine, Merge merge) {
  __shared__ Accumulator posted[32];
  const int warps = blockDim.x / 32;
  mine = warp_reduce(mine, merge);
  if (threadIdx.x % 32 == 0) posted[threadIdx.x / 32] = mine;
  __syncthreads();
  mine = posted[threadIdx.x & (warps - 1)];
  __syncthreads();
  return warp_reduce(mine, merge, warps);
}

// The total of each column of a block of `rows`, a power of two, by `lanes` threads. Only the first
// row gets it. The whole block must call it, and only once.
template <int rows, int lanes, class Accumulator, class Merge>
__device__ __forceinline__ void column_reduce(Accumulator& mine, Merge merge) {
  if constexpr (rows > 1) {
    __shared__ Accumulator posted[rows * lanes];
    const int row = threadIdx.x / lanes;
#pragma unroll
    for (int half = rows / 2; half > 0; half /= 2) {
      if (row >= half && row < 2 * half) posted[threadIdx.x] = mine;
      __syncthreads();
      if (row < half) mine = merge(mine, posted[threadIdx.x + half * lanes]);
    }
  }
}

}  // namespace autotune

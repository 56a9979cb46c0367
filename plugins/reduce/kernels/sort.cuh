// A bitonic sort, greatest first, of values that threads hold in registers. Thread t has the ranks
// from t * count. Every comparison puts the greater value at the lower rank, so padding that starts
// at the end stays there.
#pragma once

#include <autotune/reduce.cuh>

// Orders each rank with the one that differs from it in the bits of `flip`, of which `top` is the
// highest. A warp that is `idle` holds only padding.
template <int threads, class Value, int count>
__device__ __forceinline__ void order_pairs(Value (&mine)[count], int flip, int top, bool idle) {
  const int thread_flip = flip / count, item_flip = flip % count;
  Value theirs[count];
  if constexpr (threads > 32) {
    if (thread_flip >= 32) {
      constexpr int batch = count < 4 ? count : 4;  // This bounds the shared memory.
      __shared__ Value posted[batch][threads];
#pragma unroll
      for (int first = 0; first < count; first += batch) {
        __syncthreads();
#pragma unroll
        for (int i = 0; i < batch; ++i) posted[i][threadIdx.x] = mine[(first + i) ^ item_flip];
        __syncthreads();
#pragma unroll
        for (int i = 0; i < batch; ++i) theirs[first + i] = posted[i][threadIdx.x ^ thread_flip];
      }
    }
  }
  if (idle) return;
#pragma unroll
  for (int i = 0; i < count; ++i) {
    if (thread_flip == 0 && !(i & top)) {
      const Value a = mine[i], b = mine[i ^ flip];
      const bool ordered = a > b;
      mine[i] = ordered ? a : b;
      mine[i ^ flip] = ordered ? b : a;
    } else if (0 < thread_flip && thread_flip < 32) {
      theirs[i] = autotune::shuffle_xor(mine[i ^ item_flip], thread_flip);
    }
  }
  if (thread_flip == 0) return;
  const bool keeps_less = threadIdx.x & top / count;
#pragma unroll
  for (int i = 0; i < count; ++i)
    mine[i] = (mine[i] > theirs[i]) != keeps_less ? mine[i] : theirs[i];
}

// Sorts the first `used` values of a warp or of the whole block, which is `threads` wide.
template <int threads, int run = 2, class Value, int count>
__device__ __forceinline__ void sort(Value (&mine)[count], int used = threads * count) {
  if constexpr (run <= threads * count) {
    if (run / 2 >= used) return;
    const bool idle = threads > 32 && threadIdx.x / 32 * 32 * count >= used;
    order_pairs<threads>(mine, run - 1, run / 2, idle);
#pragma unroll
    for (int stride = run / 4; stride > 0; stride /= 2) {
      order_pairs<threads>(mine, stride, stride, idle);
    }
    sort<threads, 2 * run>(mine, used);
  }
}

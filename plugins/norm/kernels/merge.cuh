// From each thread's partials to each channel's coefficients, always in the same order.
//
// BACKWARD picks the direction. Both define the same names, so every kernel serves either.
#pragma once

#if BACKWARD
#include "backward.cuh"
#else
#include "forward.cuh"
#endif

constexpr int widest_tile = 256;  // in channels
constexpr int most_groups = 32;   // One thread merges the groups, which must not take long.

struct Counted {
  Partial partial;
  int rows;
};

// Merges `partial(0)` to `partial(count - 1)` in one thread. `rows(i)` is how many each stands for.
template <int in_flight, class Partials, class Rows>
__device__ __forceinline__ Counted merge_serially(int count, Partials partial, Rows rows) {
  Total total = {};
  int all_rows = 0;
#pragma unroll 1
  for (int first = 0; first < count; first += in_flight) {
    Partial batch[in_flight];
#pragma unroll
    for (int i = 0; i < in_flight; ++i)
      batch[i] = first + i < count ? partial(first + i) : Partial{};
    if (first == 0) total = Total(batch[0]);
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      const int weight = first + i < count ? rows(first + i) : 0;
      total.add(batch[i], weight), all_rows += weight;
    }
  }
  return {total.result(all_rows), all_rows};
}

// A block's threads, regrouped so that each has one channel of the tile. Group 0 leads.
struct Column {
  unsigned width, index;
  int group;
  int channel;
  bool exists;

  __device__ __forceinline__ explicit Column(Shape shape)
      : width(blockDim.x * VECTOR), index(thread_rank() % width), group(thread_rank() / width) {
    exists = blockIdx.x * width + index < shape.channels;
    channel = min(int(blockIdx.x * width + index), shape.channels - 1);
  }

  __device__ __forceinline__ bool leads() const { return group == 0; }

  // Whether this thread, of all in the grid, writes the channel's outputs.
  __device__ __forceinline__ bool writes() const {
    return exists && leads() && blockIdx.y + blockIdx.z == 0;
  }

  // Shares a merge among the groups. Only the leader has the result. A kernel may call this once.
  template <int in_flight, class Partials, class Rows>
  __device__ __forceinline__ Partial merge(int count, Partials partial, Rows rows) const {
    __shared__ Partial group_partials[THREADS];
    __shared__ int group_rows[THREADS];
    const int groups = min(min(int(blockDim.y / VECTOR), most_groups), count);
    const int share = group < groups ? unsigned(count - 1 - group) / groups + 1 : 0;
    const Counted own = merge_serially<in_flight>(
        share, [&](int i) { return partial(group + i * groups); },
        [&](int i) { return rows(group + i * groups); });
    group_partials[thread_rank()] = own.partial, group_rows[thread_rank()] = own.rows;
    __syncthreads();
    return merge_serially<8>(
               leads() ? groups : 0, [&](int i) { return group_partials[i * width + index]; },
               [&](int i) { return group_rows[i * width + index]; })
        .partial;
  }

  // The block's partial, from its threads' totals.
  __device__ __forceinline__ Partial merge_threads(const FirstPass& pass, int steps,
                                                   Split split) const {
    __shared__ Partial partials[VECTOR][THREADS + 2];  // The padding spreads reads over the banks.
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) partials[i][thread_rank()] = pass.totals[i].result(steps);
    __syncthreads();
    return merge<8>(
        blockDim.y,
        [&](int y) { return partials[index % VECTOR][y * blockDim.x + index / VECTOR]; },
        [&](int y) { return split.rows_of_thread(blockIdx.y, y); });
  }

  // The whole batch's partial, from those that an earlier kernel's blocks wrote.
  __device__ __forceinline__ Partial merge_blocks(const Real* partials, Shape shape,
                                                  Split split) const {
    if (!BACKWARD && !TRAINING) return {};
    return merge<16>(
        split.blocks,
        [&](int block) {
          const Real* pair = partials + (size_t(block) * shape.channels + channel) * 2;
          return ALIGNED ? *reinterpret_cast<const Partial*>(pair) : Partial{pair[0], pair[1]};
        },
        [&](int block) { return split.rows_of_block(block); });
  }

  // Gives each thread the coefficients of its vector, from those that the leaders hold.
  __device__ __forceinline__ void broadcast(const Coefficients& own,
                                            Reals (&of)[coefficients]) const {
    __shared__ Reals table[coefficients][widest_tile / VECTOR];
#pragma unroll
    for (int k = 0; k < coefficients; ++k) {
      if (leads()) table[k][index / VECTOR][index % VECTOR] = own.values[k];
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < coefficients; ++k) of[k] = table[k][threadIdx.x];
  }
};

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
constexpr int most_parts = 32;    // One thread merges the parts, which must not take long.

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

// A group's partial, from those that `add_all(total)` adds. One channel may lie far from all the
// others, and would be a poor pivot, so the forward goes round again about the group's mean.
template <class AddAll>
__device__ __forceinline__ Partial merge_group(Partial first, Shape shape, AddAll add_all) {
  Partial merged = first;
#pragma unroll 1
  for (int round = 0; round < (BACKWARD ? 1 : 2); ++round) {
    Total total(merged);
    add_all(total);
    merged = total.result(shape.values());
  }
  return merged;
}

// The workspace of partials is [samples, blocks, channels, 2]. This much is of earlier samples.
__device__ __forceinline__ size_t partials_before(Shape shape, Split split) {
  return size_t(shape.sample()) * split.blocks * shape.channels * 2;
}

__device__ __forceinline__ Partial read_partial(const Real* partials, Shape shape, int block,
                                                int channel) {
  const Real* pair = partials + (size_t(block) * shape.channels + channel) * 2;
  return ALIGNED ? *reinterpret_cast<const Partial*>(pair) : Partial{pair[0], pair[1]};
}

// Where a coefficient's row starts, in a table of [samples, coefficients, channels].
__device__ __forceinline__ size_t table_row(Shape shape, int coefficient) {
  return (size_t(shape.sample()) * coefficients + coefficient) * shape.channels;
}

__device__ __forceinline__ void write_coefficients(Real* table, Shape shape, int channel,
                                                   const Coefficients& own) {
#pragma unroll
  for (int k = 0; k < coefficients; ++k) table[table_row(shape, k) + channel] = own.values[k];
}

// A block's threads, rearranged into parts that have a thread for each channel of the tile. Part 0
// leads.
struct Column {
  unsigned width, index;
  int part;
  int channel;
  bool exists;

  __device__ __forceinline__ explicit Column(Shape shape)
      : width(blockDim.x * VECTOR), index(thread_rank() % width), part(thread_rank() / width) {
    exists = shape.tile() * width + index < shape.channels;
    channel = min(int(shape.tile() * width + index), shape.channels - 1);
  }

  __device__ __forceinline__ bool leads() const { return part == 0; }

  // Whether this thread, of all in the grid, writes the channel's outputs.
  __device__ __forceinline__ bool writes() const {
    return exists && leads() && blockIdx.y + blockIdx.z == 0;
  }

  // Shares a merge among the parts. Only the leader has the result. A kernel may call this once.
  template <int in_flight, class Partials, class Rows>
  __device__ __forceinline__ Partial merge(int count, Partials partial, Rows rows) const {
    __shared__ Partial part_partials[THREADS];
    __shared__ int part_rows[THREADS];
    const int parts = min(min(int(blockDim.y / VECTOR), most_parts), count);
    const int share = part < parts ? unsigned(count - 1 - part) / parts + 1 : 0;
    const Counted own = merge_serially<in_flight>(
        share, [&](int i) { return partial(part + i * parts); },
        [&](int i) { return rows(part + i * parts); });
    part_partials[thread_rank()] = own.partial, part_rows[thread_rank()] = own.rows;
    __syncthreads();
    return merge_serially<8>(
               leads() ? parts : 0, [&](int i) { return part_partials[i * width + index]; },
               [&](int i) { return part_rows[i * width + index]; })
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

  // Leaves the block's partial for a later kernel.
  __device__ __forceinline__ void write_partial(Real* partials, Shape shape, Split split,
                                                Partial own) const {
    if (!exists || !leads()) return;
    partials += partials_before(shape, split);
    Real* pair = partials + (size_t(blockIdx.y) * shape.channels + channel) * 2;
    const auto [first, second] = own;
    pair[0] = first, pair[1] = second;
  }

  // The partial of all the rows, from those that an earlier kernel's blocks wrote.
  __device__ __forceinline__ Partial merge_blocks(const Real* partials, Shape shape,
                                                  Split split) const {
    if (!BACKWARD && !TRAINING) return {};
    partials += partials_before(shape, split);
    return merge<16>(
        split.blocks, [&](int block) { return read_partial(partials, shape, block, channel); },
        [&](int block) { return split.rows_of_block(block); });
  }

  // A leader's coefficients, from the partials that the leaders hold. A tile has whole groups.
  __device__ __forceinline__ Coefficients finalize(const Operands& operands, Shape shape,
                                                   const Channel& own, Partial total) const {
#if GROUPED
    __shared__ Partial members[widest_tile];
    if (leads()) members[index] = total.in_group(own.weight);
    __syncthreads();
    if (!leads()) return {};
    const Partial* group = members + shape.first_in_group(index);
    total = merge_group(group[0], shape, [&](Total& sums) {
#pragma unroll 4
      for (unsigned i = 0; i < shape.group_width.value; ++i) sums.add(group[i], shape.rows);
    });
    return own.finalize(operands, shape, channel, writes() && group == members + index, total);
#else
    return own.finalize(operands, shape, channel, writes(), total);
#endif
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

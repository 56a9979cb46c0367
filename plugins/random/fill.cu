// Fills a flat array of ELEMENTs from DISTRIBUTION, and advances the generator.
//
// Element i comes from counter `position + i / per_counter`, whichever thread makes it. A block of
// THREADS threads fills one tile, VALUES elements a thread, a group at a time. A group is a whole
// number both of counters and of stores, each of VECTOR elements. With INTERLEAVED, neighbouring
// threads take neighbouring groups; without, each thread takes one run of them.
#include <autotune/overlap.cuh>

#include "distributions.cuh"

constexpr int per_counter = DISTRIBUTION::per_counter;
constexpr int group = VECTOR > per_counter ? VECTOR : per_counter;
constexpr int steps = VALUES / group;
constexpr int tile = THREADS * VALUES;

// Writes the group at `offset` in a tile that has `length` elements, or all of them if `whole`.
template <bool whole>
__device__ __forceinline__ void write_group(const DISTRIBUTION& distribution,
                                            const Sequence& sequence, Element* y, unsigned offset,
                                            unsigned length) {
  Element values[group];
#pragma unroll
  for (int i = 0; i < group; i += per_counter) {
    distribution(sequence.words((offset + i) / per_counter), values + i);
  }
#pragma unroll
  for (int first = 0; first < group; first += VECTOR) {
    autotune::Vector<Element, VECTOR> vector;
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) vector[i] = values[first + i];
    if (whole || offset + first + VECTOR <= length) {
      autotune::store(y + offset + first, vector);
    } else {
#pragma unroll
      for (int i = 0; i < VECTOR - 1; ++i) {
        if (offset + first + i < length) y[offset + first + i] = vector[i];
      }
    }
  }
}

__device__ __forceinline__ unsigned group_offset(int step) {
  return group * (INTERLEAVED ? step * THREADS + threadIdx.x : threadIdx.x * steps + step);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    fill(Element* y, Count size, State* state, DISTRIBUTION distribution) {
  const Count start = Count(blockIdx.x) * tile;
  autotune::await_previous_kernel();
  const Sequence& before = state->read();
  Sequence sequence = before;
  // The ticket is not read until the end, which hides the atomic's latency.
  const unsigned ticket = state->take_ticket();
  sequence.position += start / per_counter;

  if (size - start >= tile) {
#pragma unroll 4
    for (int step = 0; step < steps; ++step) {
      write_group<true>(distribution, sequence, y + start, group_offset(step), tile);
    }
  } else {
    const unsigned length = size - start;
#pragma unroll 1
    for (int step = 0; step < steps && group_offset(step) < length; ++step) {
      write_group<false>(distribution, sequence, y + start, group_offset(step), length);
    }
  }
  if (ticket == gridDim.x - 1) {
    state->position = before.position + (size + per_counter - 1) / per_counter;
  }
}

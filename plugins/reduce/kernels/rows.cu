// A sum, maximum or minimum along the last axis.
//
// Each chunk of a row goes to 2^lane_bits neighbouring threads: part of a warp, or the whole block.
// They take its aligned vectors in turn, with LOADS in flight each, and then merge their totals.
// pass.cuh has the layout.
#include "total.cuh"

// A thread's total of whole vectors, which come in rising order.
struct VectorTotal {
#if INDICES
  // Only the best vector is searched for the index, which halves the instructions.
  PlacedExtreme best = PlacedExtreme::empty();
  Loaded holder = Loaded::filled(worst());

  __device__ __forceinline__ void add(Loaded vector, int position) {
    Real top = vector[0];
#pragma unroll
    for (int i = 1; i < VECTOR; ++i) top = better(top, Real(vector[i]));
    if (beats(top, best.value)) best = {top, position}, holder = vector;
  }

  __device__ __forceinline__ Total result() const {
    Total total = Total::empty();
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) total.add(holder[i], best.at + i);
    return total;
  }
#else
  Total total = Total::empty();

  __device__ __forceinline__ void add(Loaded vector, int) {
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) total.add(vector[i], 0);
  }

  __device__ __forceinline__ Total result() const { return total; }
#endif
};

extern "C" __global__ void __launch_bounds__(512) reduce_rows(Pass pass, int lane_bits) {
  const int lanes = 1 << lane_bits, lane = threadIdx.x & (lanes - 1);
  const Index item = Index(blockIdx.x) * (blockDim.x >> lane_bits) + (threadIdx.x >> lane_bits);
  const Chunk<> chunk(pass, item);
  const Input* row = chunk.at(0);
  const AlignedRun run(row, chunk.length);

  pass.await_input();
  // This load is in flight beside the vectors. Only a few lanes would have to make more of them.
  Input loose = {};
  if (lane < run.loose) loose = row[run.loose_position(lane)];

  VectorTotal vectors;
#pragma unroll 1
  for (int first = lane; first < run.vectors; first += LOADS * lanes) {
    Loaded loaded[LOADS];
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      const int vector = first + i * lanes;
      if (vector < run.vectors) loaded[i] = Loaded::load(row + run.vector_position(vector));
    }
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      const int vector = first + i * lanes;
      if (vector >= run.vectors) break;
      vectors.add(loaded[i], run.vector_position(vector));
    }
  }
  Total total = vectors.result();
#pragma unroll 1
  for (int number = lane; number < run.loose; number += lanes) {
    if (number != lane) loose = row[run.loose_position(number)];
    Total one = Total::empty();
    one.add(loose, run.loose_position(number));
    total = total + one;
  }

  total = lanes > 32 ? block_reduce(total, Plus()) : warp_reduce(total, Plus(), lanes);
  if (lane == 0 && item < pass.items) write(chunk, {total});
}

// Copies many tensors in one launch, and changes their dtype and their layout on the way.
//
// A tensor is (outer, channels, taps) on its planar side, and (outer, taps, channels) on the
// other. A block takes all the taps of a run of (outer, channel) pairs, and turns them in shared
// memory, so that both sides are accessed in order. A plain cast has one tap.
//
// SOURCE and TARGET are the dtypes, and TO_PLANAR says which side is written. A launch has room
// for TENSORS tensors, and a block for ITEMS elements in each of its THREADS threads.
#include <autotune/divide.cuh>
#include <autotune/numeric.cuh>
#include <autotune/overlap.cuh>

using namespace autotune;

struct Job {
  const SOURCE* source;
  TARGET* target;
  unsigned target_start, first_block, pairs, taps;
  Divisor channels, block_pairs;
};

struct Jobs {
  Job of[TENSORS];
};

// Where an element is in its tensor, and in the block's tile, which is planar.
struct Place {
  unsigned tensor, tile;
  bool exists;
};

template <bool planar>
__device__ __forceinline__ Place locate(const Job& job, unsigned first_pair, unsigned element) {
  const unsigned pairs = min(job.block_pairs.value, job.pairs - first_pair);
  if (planar) return {first_pair * job.taps + element, element, element < pairs * job.taps};
  const unsigned tap = element / job.block_pairs, pair = element - tap * job.block_pairs.value;
  unsigned outer = first_pair + pair;
  const unsigned channel = take_coordinate(outer, job.channels);
  return {(outer * job.taps + tap) * job.channels.value + channel, pair * job.taps + tap,
          tap < job.taps && pair < pairs};
}

__global__ void __launch_bounds__(THREADS) convert(const __grid_constant__ Jobs jobs) {
  __shared__ Wide<SOURCE> tile[THREADS * ITEMS];

  int index = 0;
  for (int step = TENSORS / 2; step; step /= 2) {
    if (jobs.of[index + step].first_block <= blockIdx.x) index += step;
  }
  const Job job = jobs.of[index];
  const unsigned first_pair = (blockIdx.x - job.first_block) * job.block_pairs.value;
  await_previous_kernel();

  // All loads are issued before the first is needed.
  SOURCE loaded[ITEMS];
#pragma unroll
  for (int item = 0; item < ITEMS; ++item) {
    const Place from = locate<!TO_PLANAR>(job, first_pair, item * THREADS + threadIdx.x);
    loaded[item] = job.source[from.exists ? from.tensor : 0];
  }
#pragma unroll
  for (int item = 0; item < ITEMS; ++item) {
    const Place from = locate<!TO_PLANAR>(job, first_pair, item * THREADS + threadIdx.x);
    if (from.exists) tile[from.tile] = loaded[item];
  }
  __syncthreads();
#pragma unroll
  for (int item = 0; item < ITEMS; ++item) {
    const Place to = locate<TO_PLANAR>(job, first_pair, item * THREADS + threadIdx.x);
    if (to.exists) job.target[job.target_start + to.tensor] = tile[to.tile];
  }
}

// Top-k by a threshold: find a score that few more than k elements reach, and sort only those.
//
// A block of THREADS holds one chunk in registers, ITEMS elements a thread. Each thread splits them
// into GROUPS, and notes the best of each. If every warp has j groups that reach a score, the block
// has at least j * warps elements that do, which gives the threshold. On most data fewer than
// 2 * k reach it. If more do than the sort can hold, a bisection narrows them down.
//
// The sort holds GROUPS candidates a thread. VECTOR is 1 unless the axis is the last one.
// pass.cuh has the layout.
#include "keys.cuh"
#include "sort.cuh"

constexpr int warps = THREADS / 32, capacity = GROUPS * THREADS, loads = ITEMS / VECTOR;

// A bit for each of a thread's slots.
using Mask = unsigned long long;

template <class Test>
__device__ __forceinline__ Mask slots_where(Test test) {
  unsigned mask = 0;
#pragma unroll
  for (int slot = 0; slot < ITEMS; ++slot) {
    if (test(slot)) mask += 1u << slot;
  }
  return mask | Mask(test(ITEMS)) << ITEMS;
}

// A thread's share of the chunk: every THREADS-th vector, and in the last slot a loose element.
// Scores are the values, negated if the smallest are wanted. They are quicker to make than keys.
struct Share {
  AlignedRun run;
  Real scores[ITEMS + 1];
  Mask filled;
  int first_vector;

  __device__ __forceinline__ Share(const Chunk<>& chunk) : run(chunk.at(0), chunk.length) {
    // A warp with nothing would give no threshold, so a short chunk is spread over them all.
    const int lane = threadIdx.x % 32, lanes = min(unsigned(run.vectors + warps - 1) / warps, 32u);
    first_vector = lane < lanes ? threadIdx.x / 32 * lanes + lane : run.vectors;
    const int vectors = unsigned(run.vectors - first_vector + THREADS - 1) / THREADS;
    const bool has_loose = VECTOR > 1 && int(threadIdx.x) < run.loose;
    filled = ((Mask(1) << vectors * VECTOR) - 1) | Mask(has_loose) << ITEMS;

    Input loose = score(-infinity());
    Loaded loaded[loads];
#pragma unroll
    for (int i = 0; i < loads; ++i) {
      const int at = position(i * VECTOR);
      loaded[i] = Loaded::filled(loose);
      if (i < vectors) loaded[i] = Loaded::load(VECTOR > 1 ? chunk.at(0) + at : chunk.at(at));
    }
    if (has_loose) loose = chunk.at(0)[run.loose_position(threadIdx.x)];
#pragma unroll
    for (int slot = 0; slot < ITEMS; ++slot) {
      scores[slot] = score(loaded[slot / VECTOR][slot % VECTOR]);
    }
    scores[ITEMS] = score(loose);
  }

  __device__ __forceinline__ static Real score(Real value) { return LARGEST ? value : -value; }

  __device__ __forceinline__ int position(unsigned slot) const {
    return run.vector_position(slot / VECTOR * THREADS + first_vector) + slot % VECTOR;
  }

  // A NaN is the largest value, so it reaches every threshold or only the lowest.
  __device__ __forceinline__ Mask reaching(Real threshold) const {
    if (threshold == -infinity()) return filled;
    return slots_where([&](int slot) {
      return LARGEST ? !(scores[slot] < threshold) : scores[slot] >= threshold;
    });
  }
};

// A score that at least k of the block's elements reach. Leaving out NaNs can only lower it.
__device__ __forceinline__ Real find_threshold(const Share& mine, int k) {
  __shared__ Real posted[warps];
  Real bests[GROUPS];
#pragma unroll
  for (int group = 0; group < GROUPS; ++group) {
    bests[group] = -infinity();
#pragma unroll
    for (int slot = group; slot <= ITEMS; slot += GROUPS) {
      bests[group] = fmax(bests[group], mine.scores[slot]);
    }
  }
  sort<32>(bests);
  const unsigned rank = unsigned(k - 1) / warps;
  Real chosen = bests[0];
#pragma unroll
  for (int i = 1; i < GROUPS; ++i) chosen = rank % GROUPS == i ? bests[i] : chosen;
  if (threadIdx.x % 32 == rank / GROUPS) posted[threadIdx.x / 32] = chosen;
  __syncthreads();
  Real threshold = posted[0];
#pragma unroll
  for (int warp = 1; warp < warps; ++warp) threshold = fmin(threshold, posted[warp]);
  return threshold;
}

__device__ __forceinline__ int block_count(Mask mask) {
  return block_reduce(int(__popcll(mask)), Plus());
}

// From too many elements, which reach the threshold, to between k and `capacity` of the best.
__device__ __forceinline__ Mask narrow(const Share& mine, Mask reaching, Real threshold, int k) {
  Key keys[ITEMS + 1], high = no_key;
#pragma unroll
  for (int slot = 0; slot <= ITEMS; ++slot) {
    keys[slot] = reaching >> slot & 1 ? key_of(Share::score(mine.scores[slot])) : no_key;
    high = max(high, keys[slot]);
  }
  high = block_reduce(high, Greater());
  const bool admits_nan = !LARGEST && threshold == -infinity();
  Key low = key_of(Share::score(threshold)) - admits_nan;
  Mask above = 0;
  // The usual cause is a tie at the threshold, such as a row of zeros, so that is tried first.
  for (Key probe = low + 1; low < high; probe = (low | high) - ((low ^ high) >> 1)) {
    const Mask mask = slots_where([&](int slot) { return keys[slot] >= probe; });
    const int count = block_count(mask);
    if (count < k) {
      high = probe - 1, above = mask;
    } else if (count > capacity) {
      low = probe, reaching = mask;
    } else {
      return mask;
    }
  }
  // Too many equal the k-th best, so only the first of them stay.
  for (int too_few = 0, too_many = ITEMS * THREADS;;) {
    const int end = (too_few + too_many) / 2;
    const Mask early = slots_where([&](int slot) {
      return (slot < ITEMS ? mine.position(slot) : mine.run.loose_position(threadIdx.x)) < end;
    });
    const Mask mask = above | (reaching & early);
    const int count = block_count(mask);
    if (k <= count && count <= capacity) return mask;
    (count < k ? too_few : too_many) = end;
  }
}

struct Shortlist {
  int count;
  unsigned short positions[capacity];

  // The order of arrival varies, and the sort undoes that.
  __device__ __forceinline__ void add(const Share& mine, Mask mask) {
    const int added = __popcll(mask);
    int place = atomicAdd(&count, added);
    if (place + added <= capacity) {
      if (mask >> ITEMS) positions[place++] = mine.run.loose_position(threadIdx.x);
      for (unsigned rest = mask & ~(Mask(1) << ITEMS); rest;) {
        const int slot = 31 - __clz(rest);
        positions[place++] = mine.position(slot);
        rest ^= 1u << slot;
      }
    }
    __syncthreads();
  }
};

extern "C" __global__ void __launch_bounds__(THREADS) topk_select(Pass pass) {
  __shared__ Shortlist shortlist;
  const Chunk<> chunk(pass, blockIdx.x);
  if (threadIdx.x == 0) shortlist.count = 0;

  pass.await_input();
  const Share mine(chunk);
  const Real threshold = find_threshold(mine, pass.k);
  Mask chosen = mine.reaching(threshold);
  shortlist.add(mine, chosen);
  if (shortlist.count > capacity) {
    chosen = narrow(mine, chosen, threshold, pass.k);
    if (threadIdx.x == 0) shortlist.count = 0;
    __syncthreads();
    shortlist.add(mine, chosen);
  }

  // Registers cannot be indexed at run time, so the few that are left come from the cache.
  const int count = shortlist.count;
  Candidate candidates[GROUPS];
#pragma unroll
  for (int i = 0; i < GROUPS; ++i) {
    const int place = threadIdx.x * GROUPS + i;
    const unsigned position = place < count ? shortlist.positions[place] : 0;
    const Key key = key_of(Real(*chunk.at(position)));
    candidates[i] = {place < count ? key : no_key, position};
  }
  sort<THREADS>(candidates, count);
#pragma unroll
  for (int i = 0; i < GROUPS; ++i) {
    const int rank = threadIdx.x * GROUPS + i;
    if (rank < pass.k) chunk.write_rank(rank, candidates[i].position);
  }
}

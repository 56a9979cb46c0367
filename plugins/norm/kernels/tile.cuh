// Which elements a thread has. A tensor is the row-major matrices of shape.cuh.
//
// blockIdx.x picks a tile of blockDim.x vectors of channels, and a thread stays in one of them. The
// blockDim.y * gridDim.y threads in a column take its rows in turn, one in each step, so the grid
// moves through memory as one front. Blocks along z, if any, each take a run of those steps.
//
// THREADS      the most threads in a block, whose shape is chosen at run time
// INDEX        a signed type that can count the vectors in x
// RESIDENT     whether x and the gradient stay in shared memory between the two passes
// EVICT_FIRST  whether the last read of an element frees its place in the L2
#pragma once

#include <autotune/copy.cuh>
#include <autotune/overlap.cuh>
#include <autotune/slice.cuh>

#include "shape.cuh"

// Bounds the registers so that a multiprocessor holds that many threads. Plans count on 512.
#define KERNEL_WITH_OCCUPANCY(threads) \
  extern "C" __global__ void __launch_bounds__(THREADS, (threads) / THREADS)
#define KERNEL KERNEL_WITH_OCCUPANCY(512)

// How the rows divide among the threads of a column.
struct Split {
  int blocks, depth;  // gridDim.y and blockDim.y
  int steps, longer;  // Each thread has `steps` rows, and the first `longer` have one more.
  int run;            // the most steps in one block

  __device__ __forceinline__ int rows_of_thread(int block, int y) const {
    return steps + (block * depth + y < longer);
  }
  __device__ __forceinline__ int rows_of_block(int block) const {
    return steps * depth + min(max(longer - block * depth, 0), depth);
  }
};

using Index = INDEX;

enum class Order { ascending, descending };

// The tensors that both passes read.
enum Kept { kept_x, kept_grad };
constexpr int kept_tensors = BACKWARD ? 2 : 1;

__device__ __forceinline__ int thread_rank() { return threadIdx.y * blockDim.x + threadIdx.x; }

struct Tile {
  int channel;  // the first of this thread's
  int steps;
  int uncached = 0;     // the steps of a first pass that the L2 has no room to keep for the second
  Index first, stride;  // in vectors

  __device__ __forceinline__ Tile(Shape shape, Split split, Order order) {
    const int vectors = shape.channels / VECTOR, vector = shape.tile() * blockDim.x + threadIdx.x;
    const int skipped = blockIdx.z * split.run, threads = split.blocks * split.depth;
    const Index row = Index(skipped) * threads + blockIdx.y * split.depth + threadIdx.y;
    const bool ascends = order == Order::ascending;
    channel = min(vector, vectors - 1) * VECTOR;
    steps = min(split.rows_of_thread(blockIdx.y, threadIdx.y) - skipped, split.run);
    if (vector >= vectors) steps = 0;
    first = (ascends ? row : shape.rows - 1 - row) * vectors + vector;
    if (GROUPED) first += Index(shape.sample()) * shape.rows * vectors;
    stride = Index(ascends ? threads : -threads) * vectors;
  }

  // A step's place in the mask, which has one byte for each vector.
  __device__ __forceinline__ Index vector(int step) const { return first + step * stride; }

  template <class Value>
  __device__ __forceinline__ Value* at(Value* tensor, int step) const {
    return tensor + (long long)vector(step) * VECTOR;
  }

  // A slice's columns and gap count vectors.
  template <class Value>
  __device__ __forceinline__ Value* at(const Slice<Value>& slice, int step) const {
    const Slice<Value[VECTOR]> vectors = {reinterpret_cast<Value(*)[VECTOR]>(slice.data),
                                          slice.columns, slice.gap};
    if constexpr (sizeof(Index) == 4) return *element_at(vectors, unsigned(vector(step)));
    return *element_at(vectors, (unsigned long long)vector(step));
  }

  template <class Source>
  __device__ __forceinline__ Packed read(const Source& tensor, int step, bool is_last) const {
    if (SPARES_L2 && !is_last) return read_with_policy(at(tensor, step), step < uncached);
    return ::read(at(tensor, step), EVICT_FIRST && is_last);
  }

  // A slot belongs to one thread, so no barrier guards it.
  static __device__ __forceinline__ Packed& slot(Kept kept, int step) {
    extern __shared__ Packed slots[];
    return slots[(step * kept_tensors + kept) * THREADS + thread_rank()];
  }

  template <class Source>
  __device__ __forceinline__ void start_copy(Kept kept, const Source& tensor, int step) const {
    constexpr int count = ALIGNED ? VECTOR : 1;
#pragma unroll
    for (int i = 0; i < VECTOR; i += count) {
      copy_async<count>(reinterpret_cast<Element*>(&slot(kept, step)) + i, at(tensor, step) + i);
    }
  }

  template <class Source>
  __device__ __forceinline__ Packed read_kept(Kept kept, const Source& tensor, int step,
                                              bool is_last) const {
    return RESIDENT ? slot(kept, step) : read(tensor, step, is_last);
  }
};

// A loop over `fetch(0)` to `fetch(count - 1)` with `size` of them in flight. The first batch is
// requested on construction, so whatever comes before `for_each` hides its latency.
template <int size, class Fetch>
struct Batches {
  const int count;
  const Fetch fetch;
  decltype(fetch(0)) items[size] = {};

  __device__ __forceinline__ Batches(int count, Fetch fetch) : count(count), fetch(fetch) {
    request(0);
  }

  __device__ __forceinline__ void request(int first) {
#pragma unroll
    for (int i = 0; i < size; ++i) {
      if (first + i < count) items[i] = fetch(first + i);
    }
  }

  template <class Use>
  __device__ __forceinline__ void for_each(Use use) {
#pragma unroll 1
    for (int first = 0; first < count; first += size) {
      if (first > 0) request(first);
#pragma unroll
      for (int i = 0; i < size; ++i) {
        if (first + i < count) use(items[i], first + i);
      }
    }
  }
};

template <int size, class Fetch>
__device__ __forceinline__ Batches<size, Fetch> in_batches(int count, Fetch fetch) {
  return {count, fetch};
}

// One pass of a reduction. Its input is (outer, length, inner), and it cuts the middle axis into
// chunks. Each chunk gives k results, so the output is (outer, chunks * k, inner). While there are
// several chunks, another pass reduces those results in the same way.
//
// Equal values keep their order from pass to pass, so the first of a tie stays the first.
//
// INPUT, OUTPUT  the stored types
// INDEX          an unsigned type that can count the pass's threads
// VECTOR         the elements in one load
#pragma once

#include <autotune/divide.cuh>
#include <autotune/numeric.cuh>
#include <autotune/overlap.cuh>
#include <autotune/packed.cuh>
#include <autotune/reduce.cuh>

using namespace autotune;

using Input = INPUT;
using Output = OUTPUT;
using Index = INDEX;
using Real = Wide<Input>;
using Loaded = Packed<Input, VECTOR>;

struct Pass {
  const Input* x;
  const int* origins;  // In a later pass, the index that each element of x had at the start.
  Output* values;
  int* indices;
  Index items;  // outer * chunks * columns
  size_t length;
  Index inner;
  Divisor columns;  // The threads that stand side by side across the inner axis.
  Divisor chunks;
  int shortest;  // The first `longer` chunks have one element more than this.
  int longer;
  int k;
  unsigned head;  // How much of x to prefetch while the previous kernel drains.

  __device__ __forceinline__ void await_input() const {
    prefetch_head(x, head);
    await_previous_kernel();
  }
};

// One chunk of `width` neighbouring columns.
template <int width = 1>
struct Chunk {
  const Pass& pass;
  size_t input, output;  // The offsets of its first element and its first result.
  int start;             // It matters only for indices, and then it fits.
  int length;            // A thread beyond the last item has none.

  __device__ __forceinline__ Chunk(const Pass& pass, Index item) : pass(pass) {
    Index outer = item;
    const size_t column = size_t(take_coordinate(outer, pass.columns)) * width;
    output = size_t(outer) * pass.k * pass.inner + column;
    const int number = take_coordinate(outer, pass.chunks);
    const size_t first = size_t(number) * pass.shortest + min(number, pass.longer);
    input = (outer * pass.length + first) * pass.inner + column;
    start = first;
    length = item < pass.items ? pass.shortest + (number < pass.longer) : 0;
  }

  __device__ __forceinline__ const Input* at(unsigned position) const {
    return pass.x + input + size_t(position) * pass.inner;
  }

  // The index along the whole axis, as the caller knows it.
  __device__ __forceinline__ int index(int position, int column = 0) const {
    return pass.origins ? pass.origins[input + size_t(position) * pass.inner + column]
                        : start + position;
  }

  __device__ __forceinline__ void write_rank(int rank, int position) const {
    const Input value = *at(position);
    pass.indices[output + size_t(rank) * pass.inner] = index(position);
    pass.values[output + size_t(rank) * pass.inner] = value;
  }
};

// Contiguous elements as aligned vectors, with a few loose ones before and after them. So a row of
// any length, at any address, is read in whole vectors.
struct AlignedRun {
  int head, vectors, loose;

  __device__ __forceinline__ AlignedRun(const Input* first, int length) {
    head = min(int(-(size_t(first) / sizeof(Input)) % VECTOR), length);
    vectors = unsigned(length - head) / VECTOR;
    loose = length - vectors * VECTOR;
  }

  __device__ __forceinline__ int vector_position(int vector) const {
    return head + vector * VECTOR;
  }
  __device__ __forceinline__ int loose_position(int number) const {
    return number < head ? number : number + vectors * VECTOR;
  }
};

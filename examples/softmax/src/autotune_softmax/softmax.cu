// Softmax over the rows of a row-major matrix, in two passes: the first finds a row's maximum and
// its sum of exponentials together, and the second normalises.
//
// blockIdx.x is the row. The gridDim.y blocks that share a row take its vectors in turn.
//
// ELEMENT  the stored type; arithmetic is in float
// THREADS  the block size, a multiple of 32
// VECTOR   the elements in one load or store
#include <float.h>

#include <autotune/numeric.cuh>
#include <autotune/vector.cuh>

// The sum of exp(x - top) over some elements, whose maximum is `top`.
struct Total {
  float top, sum;
};

// Every thread gets the result for the whole block.
template <class Combine>
__device__ float reduce_block(float value, Combine combine) {
  __shared__ float warps[THREADS / 32];
  for (int flip = 16; flip; flip /= 2) value = combine(value, __shfl_xor_sync(~0u, value, flip));
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
  __syncthreads();
  value = warps[0];
  for (int warp = 1; warp < THREADS / 32; ++warp) value = combine(value, warps[warp]);
  return value;
}

__device__ Total merge_block(Total mine) {
  const float top = reduce_block(mine.top, [](float a, float b) { return fmaxf(a, b); });
  const float sum = mine.sum * expf(mine.top - top);
  return {top, reduce_block(sum, [](float a, float b) { return a + b; })};
}

// Calls `visit(offset, values)` for each of this thread's vectors.
template <class Visit>
__device__ void for_each_vector(const ELEMENT* x, int columns, Visit visit) {
  const size_t row = size_t(blockIdx.x) * columns;
  const int first = (blockIdx.y * THREADS + threadIdx.x) * VECTOR;
  for (int column = first; column < columns; column += gridDim.y * THREADS * VECTOR) {
    visit(row + column, autotune::convert<float>(autotune::load<VECTOR>(x + row + column)));
  }
}

__device__ Total scan(const ELEMENT* x, int columns) {
  Total total = {-FLT_MAX, 0};
  for_each_vector(x, columns, [&](size_t, auto values) {
    float top = total.top;
    for (int i = 0; i < VECTOR; ++i) top = fmaxf(top, values[i]);
    total = {top, total.sum * expf(total.top - top)};
    for (int i = 0; i < VECTOR; ++i) total.sum += expf(values[i] - top);
  });
  return merge_block(total);
}

__device__ void normalise(const ELEMENT* x, ELEMENT* y, int columns, Total total) {
  const float scale = 1 / total.sum;
  for_each_vector(x, columns, [&](size_t offset, auto values) {
    for (int i = 0; i < VECTOR; ++i) values[i] = expf(values[i] - total.top) * scale;
    autotune::store(y + offset, autotune::convert<ELEMENT>(values));
  });
}

__global__ void softmax_whole(const ELEMENT* x, ELEMENT* y, int columns) {
  normalise(x, y, columns, scan(x, columns));
}

__global__ void softmax_scan(const ELEMENT* x, Total* totals, int columns) {
  const Total total = scan(x, columns);
  if (threadIdx.x == 0) totals[size_t(blockIdx.x) * gridDim.y + blockIdx.y] = total;
}

__global__ void softmax_finish(const ELEMENT* x, const Total* totals, ELEMENT* y, int columns) {
  Total total = {-FLT_MAX, 0};
  if (threadIdx.x < gridDim.y) total = totals[size_t(blockIdx.x) * gridDim.y + threadIdx.x];
  normalise(x, y, columns, merge_block(total));
}

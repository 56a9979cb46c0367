// Forward pooling over windows of any size, sliding or adaptive.
//
// A block of THREADS is LANES wide and `rows` deep. Each lane has one output vector of VECTOR
// channels, and its rows share out that window's taps, TILE loads in flight each. With few outputs,
// as in a global average, gridDim.y blocks SPLIT each window and leave partial results for
// `pool_merge`. Rows and splits are always combined in the same order.
#include <autotune/reduce.cuh>

#include "reduction.cuh"

constexpr int rows = THREADS / LANES;

__device__ __forceinline__ int block_row() { return rows > 1 ? threadIdx.x / LANES : 0; }
__device__ __forceinline__ Index lane_item() {
  return Index(blockIdx.x) * LANES + threadIdx.x % LANES;
}

// Leaves each lane's total in its first row.
__device__ __forceinline__ void merge_rows(Reduction& result) {
  column_reduce<rows, LANES>(result, [](Reduction ours, const Reduction& theirs) {
    ours.merge(theirs);
    return ours;
  });
}

// One output's taps, numbered in row-major order.
struct Taps {
  Span along[axes];

  __device__ Taps(const Shape& shape, Point output) {
#pragma unroll
    for (int axis = 0; axis < axes; ++axis) along[axis] = taps_of(shape, axis, output[axis]);
  }

  __device__ Index count() const { return Index(along[0].count) * along[1].count * along[2].count; }

  __device__ Point operator[](Index tap) const {
    // Offsets and positions are linear in a point, so a whole plane can be walked as one long row.
    if (GLOBAL) return {0, 0, int(tap)};
    const Index line = tap / along[2].count;
    return {along[0].first + int(line / along[1].count) * window(0).dilation,
            along[1].first + int(line % along[1].count) * window(1).dilation,
            along[2].first + int(tap % along[2].count) * window(2).dilation};
  }
};

extern "C" __global__ void __launch_bounds__(THREADS)
    pool_reduce(const Element* x, Element* y, int* indices, Reduction* partials, Shape shape) {
  const bool active = lane_item() < shape.items;
  const Site site(shape, active ? lane_item() : 0);
  const Taps taps(shape, site.step);
  const Index count = active ? taps.count() : 0;
  Reduction result;
  result.start(shape, site.step);

  await_previous_kernel();
  constexpr int run = rows * TILE;
  for (Index first = blockIdx.y * run + block_row(); first < count; first += gridDim.y * run) {
    Elements values[TILE];
    Point at[TILE];
#pragma unroll
    for (int t = 0; t < TILE; ++t) {
      at[t] = taps[min(first + t * rows, count - 1)];
      values[t] = load<VECTOR>(x + site.input_offset(shape, at[t]));
    }
#pragma unroll
    for (int t = 0; t < TILE; ++t) {
      result.add(values[t], plane_position(shape, at[t]), first + t * rows < count);
    }
  }

  merge_rows(result);
  if (!active || block_row() > 0) return;
  if (SPLIT) {
    partials[blockIdx.y * shape.items + lane_item()] = result;
  } else {
    result.write(shape, site, site.step, y, indices);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    pool_merge(const Reduction* partials, int splits, Element* y, int* indices, Shape shape) {
  const bool active = lane_item() < shape.items;
  const Site site(shape, active ? lane_item() : 0);
  Reduction result;
  result.start(shape, site.step);

  await_previous_kernel();
#pragma unroll 4
  for (int split = block_row(); split < (active ? splits : 0); split += rows) {
    result.merge(partials[split * shape.items + lane_item()]);
  }

  merge_rows(result);
  if (active && block_row() == 0) result.write(shape, site, site.step, y, indices);
}

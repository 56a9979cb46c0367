// Backward pooling over small sliding windows, fully unrolled.
//
// The padded input is cut into cells of one stride along each axis. Which windows touch a cell, and
// with which taps, is then the same for every cell and known at compile time. A thread takes TILE
// cells along axis 0, for VECTOR channels: it loads each output's gradient that touches them once,
// and writes every input in them once. THREADS is the block size, and `head` is how much of the
// gradient to prefetch.
#include "gradient.cuh"

__device__ constexpr int cells(int axis) { return axis == 0 ? TILE : 1; }

// How many windows start before a cell and still reach it.
__device__ constexpr int behind(int axis) {
  return (window(axis).extent() - 1) / window(axis).stride;
}

__device__ constexpr int outputs(int axis) { return behind(axis) + cells(axis); }
__device__ constexpr int inputs(int axis) { return cells(axis) * window(axis).stride; }

__device__ constexpr Point unflatten(int flat, int size1, int size2) {
  return {flat / size2 / size1, flat / size2 % size1, flat % size2};
}

__device__ __forceinline__ bool is_tap(Point input, Point output) {
  bool tap = true;
#pragma unroll
  for (int axis = 0; axis < axes; ++axis) {
    const int window_start = (output[axis] - behind(axis)) * window(axis).stride;
    tap &= window(axis).has_tap_at(input[axis] - window_start);
  }
  return tap;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    pool_cells(const Element* grad, const int* indices, Element* grad_x, Shape shape,
               unsigned head) {
  prefetch_head(grad, head);
  if (MAX) prefetch_head(indices, head);
  if (thread_item() >= shape.items) return;
  const Site site(shape, thread_item());
  constexpr int output_count = outputs(0) * outputs(1) * outputs(2);
  Gradient gradients[output_count];
  Point places[output_count];
  bool exists[output_count];

  await_previous_kernel();
#pragma unroll
  for (int o = 0; o < output_count; ++o) {
    Point& output = places[o] = unflatten(o, outputs(1), outputs(2));
    exists[o] = true;
#pragma unroll
    for (int axis = 0; axis < RANK; ++axis) {
      const int wanted = site.step[axis] * cells(axis) - behind(axis) + output[axis];
      output[axis] = clamped(wanted, shape.out_size(axis));
      exists[o] &= output[axis] == wanted;
    }
    gradients[o].read(shape, site, output, grad, indices);
  }
#pragma unroll
  for (int o = 0; o < output_count; ++o) gradients[o].share_out(shape, places[o]);

#pragma unroll
  for (int i = 0; i < inputs(0) * inputs(1) * inputs(2); ++i) {
    const Point local = unflatten(i, inputs(1), inputs(2));
    Point at = {};
    bool inside = true;
#pragma unroll
    for (int axis = 0; axis < RANK; ++axis) {
      at[axis] = site.step[axis] * inputs(axis) - window(axis).padding + local[axis];
      inside &= unsigned(at[axis]) < unsigned(shape.in_size(axis));
    }
    Reals total = {};
#pragma unroll
    for (int o = 0; o < output_count; ++o) {
      if (is_tap(local, unflatten(o, outputs(1), outputs(2)))) {
        gradients[o].pay(total, plane_position(shape, at), exists[o]);
      }
    }
    if (inside) store(grad_x + site.input_offset(shape, at), convert<Element>(total));
  }
}

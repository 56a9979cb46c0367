// Forward pooling over small sliding windows, fully unrolled.
//
// A thread computes TILE consecutive outputs along axis 0, for VECTOR channels. It loads each input
// row under them once, and feeds it to every output that has a tap there. Taps outside the input
// are loaded from its edge and then ignored, so that no branch stands between two loads.
// THREADS is the block size, and `head` is how much of the input to prefetch.
#include "reduction.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
    pool_window(const Element* x, Element* y, int* indices, Shape shape, unsigned head) {
  prefetch_head(x, head);
  if (thread_item() >= shape.items) return;
  const Site site(shape, thread_item());
  const Point corner = {site.step[0] * TILE, site.step[1], site.step[2]};
  constexpr Window w0 = window(0), w1 = window(1), w2 = window(2);

  Reduction results[TILE];
#pragma unroll
  for (int t = 0; t < TILE; ++t) results[t].start(shape, {corner[0] + t, corner[1], corner[2]});

  await_previous_kernel();
#pragma unroll
  for (int row = 0; row < (TILE - 1) * w0.stride + w0.extent(); ++row) {
#pragma unroll
    for (int tap = 0; tap < w1.kernel * w2.kernel; ++tap) {
      const Point offset = {row, tap / w2.kernel * w1.dilation, tap % w2.kernel * w2.dilation};
      Point at;
      bool inside = true;
#pragma unroll
      for (int axis = 0; axis < axes; ++axis) {
        const int wanted = corner[axis] * window(axis).stride - window(axis).padding + offset[axis];
        const bool may_leave = CLIPPED || (axis == 0 && TILE > 1);
        at[axis] = may_leave ? clamped(wanted, shape.in_size(axis)) : wanted;
        if (CLIPPED) inside &= at[axis] == wanted;
      }
      const Elements values = load<VECTOR>(x + site.input_offset(shape, at));
#pragma unroll
      for (int t = 0; t < TILE; ++t) {
        if (w0.has_tap_at(row - t * w0.stride)) {
          results[t].add(values, plane_position(shape, at), inside);
        }
      }
    }
  }

#pragma unroll
  for (int t = 0; t < TILE; ++t) {
    const Point output = {corner[0] + t, corner[1], corner[2]};
    if (t == 0 || output[0] < shape.out_size(0)) results[t].write(shape, site, output, y, indices);
  }
}

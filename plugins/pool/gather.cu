// Backward pooling over windows of any size, sliding or adaptive.
//
// A thread writes TILE consecutive inputs along axis 0, for VECTOR channels. For each it adds up
// the gradients of the windows over it, in row-major order. THREADS is the block size. With
// LONG_SUMS, so many windows overlap that their sum is kept in float64.
#include "gradient.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
    pool_gather(const Element* grad, const int* indices, Element* grad_x, Shape shape) {
  if (thread_item() >= shape.items) return;
  const Site site(shape, thread_item());
  const Span over1 = outputs_over(shape, 1, site.step[1]);
  const Span over2 = outputs_over(shape, 2, site.step[2]);

  await_previous_kernel();
  for (int t = 0; t < TILE; ++t) {
    const Point at = {site.step[0] * TILE + t, site.step[1], site.step[2]};
    if (at[0] >= shape.in_size(0)) return;
    const Span over0 = outputs_over(shape, 0, at[0]);
    Reals total = {};
    Vector<double, VECTOR> long_total = {};
    for (int i = 0; i < over0.count; ++i) {
      for (int j = 0; j < over1.count; ++j) {
        for (int k = 0; k < over2.count; ++k) {
          const Point output = {over0.first + i, over1.first + j, over2.first + k};
          Gradient gradient;
          gradient.read(shape, site, output, grad, indices);
          gradient.share_out(shape, output);
          gradient.pay(total, plane_position(shape, at));
          if (!LONG_SUMS) continue;
#pragma unroll
          for (int c = 0; c < VECTOR; ++c) long_total[c] += total[c], total[c] = 0;
        }
      }
    }
    if (LONG_SUMS) total = convert<Real>(long_total);
    store(grad_x + site.input_offset(shape, at), convert<Element>(total));
  }
}

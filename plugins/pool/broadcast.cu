// The backward pass of a global pool, where one window covers the whole plane.
//
// A thread reads one gradient vector of VECTOR channels, and writes its share to TILE inputs. They
// lie `steps[0]` apart, so that neighbouring threads write neighbouring memory. THREADS is the
// block size.
#include "gradient.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
    pool_broadcast(const Element* grad, const int* indices, Element* grad_x, Shape shape) {
  if (thread_item() >= shape.items) return;
  const Site site(shape, thread_item());
  const unsigned plane = shape.in_size(0) * shape.in_size(1) * shape.in_size(2);

  await_previous_kernel();
  Gradient gradient;
  gradient.read(shape, site, {}, grad, indices);
  gradient.share_out(shape, {});
#pragma unroll
  for (int t = 0; t < TILE; ++t) {
    const unsigned position = site.step[0] + t * shape.steps[0].value;
    Reals total = {};
    gradient.pay(total, position);
    if (position < plane) {
      store(grad_x + site.input_offset(shape, {0, 0, int(position)}), convert<Element>(total));
    }
  }
}

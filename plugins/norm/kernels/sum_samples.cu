// The gradients of a group norm's weight and bias, from the `count` partials that all the samples
// have for each channel. A block has one channel, and its size is a power of two.
//
// If `follows_apply`, the partials are complete before it starts, so it works beside that kernel.
#include "merge.cuh"

KERNEL norm_sum_samples(Operands operands, Shape shape, const Real* partials, unsigned count,
                        Divisor per_sample, bool follows_apply) {
  const int channel = blockIdx.x;
  launch_next_kernel();
  if (!follows_apply) await_previous_kernel();

  Total total;
#pragma unroll 4
  for (unsigned i = threadIdx.x; i < count; i += blockDim.x) {
    const Partial partial = read_partial(partials, shape, i, channel);
    const Real invstd = operands.invstd[i / per_sample * shape.groups + shape.group(channel)];
    total.add({partial.sum, partial.products * invstd}, 1);
  }
  total.add_other_threads();
  if (threadIdx.x == 0) {
    operands.grad_weight[channel] = total.sums.products;
    operands.grad_bias[channel] = total.sums.sum;
  }
  await_previous_kernel();  // The next kernel waits only for this one.
}

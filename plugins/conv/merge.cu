// Adds the partial sums of a split reduction in a fixed order, and finishes the outputs.
// A thread takes VECTOR consecutive outputs.
#include "sums.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
    conv_merge(Operands operands, Partials partials, int splits) {
  const Index offset = (Index(blockIdx.x) * THREADS + threadIdx.x) * VECTOR;
  await_previous_kernel();
  if (offset >= partials.outputs) return;
  const Epilogue<VECTOR> epilogue(operands, offset % out_channels);
  Vector<Sum, VECTOR> sums = {};
#pragma unroll 16
  for (int split = 0; split < splits; ++split) {
    add_to(sums, load<VECTOR>(partials.sums + size_t(split) * partials.outputs + offset));
  }
  epilogue.write(offset, sums);
}

// The second kernel of split-K: adds the partial accumulators in a fixed order, then runs the
// epilogue.
//
// The workspace is [splits, outputs], with the outputs in the order of the output tensor.
//
//   VECTOR     consecutive outputs for each thread
//   THREADS_X  threads along the outputs
//   THREADS_K  threads that divide the splits of one vector among them
#include "split_k.cuh"

extern "C" __global__ void __launch_bounds__(THREADS_X* THREADS_K)
    split_k_reduce(Operands operands, Partials partials, int splits, int channels) {
  constexpr int batch = 5;  // the loads that a thread has in flight
  const Index offset = (Index(blockIdx.x) * THREADS_X + threadIdx.x) * VECTOR;
  const bool wanted = offset < partials.outputs;
  await_previous_kernel();
  Vector<Accumulator, VECTOR> acc = {};
#pragma unroll 1
  for (int first = wanted ? threadIdx.y : splits; first < splits; first += batch * THREADS_K) {
    Vector<Accumulator, VECTOR> parts[batch] = {};
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const size_t split = first + i * THREADS_K;
      if (split < splits)
        parts[i] = load<VECTOR>(partials.values + split * partials.outputs + offset);
    }
#pragma unroll
    for (int i = 0; i < batch; ++i) add_to(acc, parts[i]);
  }
  if constexpr (THREADS_K > 1) {
    __shared__ Vector<Accumulator, VECTOR> subtotals[THREADS_K][THREADS_X];
    subtotals[threadIdx.y][threadIdx.x] = acc;
    __syncthreads();
    if (threadIdx.y > 0) return;
#pragma unroll
    for (int row = 1; row < THREADS_K; ++row) add_to(acc, subtotals[row][threadIdx.x]);
  }
  if (wanted) write_output(operands, acc, {int(offset % channels), offset});
}

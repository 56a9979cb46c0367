// The weight gradient of a depthwise convolution over one or two axes.
//
// A persistent block takes tiles of output pixels in turn, and copies the next tile's gradient and
// patch of input to shared memory while it computes this one. A thread has a few channels and one
// row of the filter, whose accumulators stay in registers. It takes strips of COLUMNS outputs,
// reads each input under a strip once, and accumulates it into every tap that meets it.
//
// At the end the block reduces its accumulators through shared memory, and blocks along z leave
// partial sums. weight_gradient_tile.cuh has the other macros.
//
//   VECTOR     the channels of a thread
//   COLUMNS    the outputs in a strip
//   THREADS_K  K-split threads: those that divide a tile's strips among them
//   RESIDENT   the blocks that must fit on a multiprocessor
#include "weight_gradient_tile.cuh"

using Accumulators = Vector<Accumulator, VECTOR>;

constexpr int lanes = CHANNELS / VECTOR, row_strips = TILE_WIDTH / COLUMNS;

// Accumulates a strip's first `count` outputs. The zeros after them are left out, because they
// would turn an infinite input into a NaN.
__device__ __forceinline__ void add_strip(Accumulators (&acc)[window_x.kernel],
                                          const Element* inputs, const Element* grads, int count) {
  Accumulators values[span(window_x, COLUMNS)];
#pragma unroll
  for (int column = 0; column < span(window_x, COLUMNS); ++column) {
    values[column] = convert<Accumulator>(load<VECTOR>(inputs + column * CHANNELS));
  }
#pragma unroll
  for (int column = 0; column < COLUMNS; ++column) {
    if (column >= count) break;
    const Accumulators grad = convert<Accumulator>(load<VECTOR>(grads + column * CHANNELS));
#pragma unroll
    for (int tap = 0; tap < window_x.kernel; ++tap) {
#pragma unroll
      for (int v = 0; v < VECTOR; ++v) {
        acc[tap][v] += grad[v] * values[column * window_x.stride + tap * window_x.dilation][v];
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
    conv_depthwise_weight_gradient(Operands operands, Shape shape, Partials partials, Tiles tiles,
                                   int channels) {
  const int channel = threadIdx.x % lanes * VECTOR;
  const int filter_row = threadIdx.x / lanes % window_y.kernel;
  const int k_index = threadIdx.x / lanes / window_y.kernel;

  await_operands(operands, shape);
  load_tile(operands, shape, tiles, channels, blockIdx.z, 0);
  Accumulators acc[window_x.kernel] = {};
  int stage = 0;
#pragma unroll 1
  for (Index tile = blockIdx.z; tile < tiles.count; tile += gridDim.z, stage ^= 1) {
    await_copies();
    __syncthreads();  // this tile has arrived, and every thread is done with the previous one
    load_tile(operands, shape, tiles, channels, tile + gridDim.z, stage ^ 1);
    const Corner at(tiles, tile);
    const Element* patch = shared_at<Element>(stage * stage_bytes) + channel;
    const int strips = min(TILE_HEIGHT, shape.out_size[0] - at.y) * row_strips;
#pragma unroll 1
    for (unsigned strip = k_index; strip < strips; strip += THREADS_K) {
      const int row = strip / row_strips, column = strip % row_strips * COLUMNS;
      const Element* grads = patch + patch_size + row * grad_pitch + column * CHANNELS;
      const Element* inputs =
          patch + column * window_x.stride * CHANNELS +
          (row * window_y.stride + filter_row * window_y.dilation) * patch_pitch;
      const int count = shape.out_size[1] - at.x - column;
      count >= COLUMNS ? add_strip(acc, inputs, grads, COLUMNS)
                       : add_strip(acc, inputs, grads, count);
    }
  }

  Accumulator* subtotals = shared_at<Accumulator>(0);  // [THREADS_K, CHANNELS, taps]
  __syncthreads();
#pragma unroll
  for (int i = 0; i < VECTOR * window_x.kernel; ++i) {
    const int v = i / window_x.kernel, tap = i % window_x.kernel;
    subtotals[k_index * block_weights + (channel + v) * taps + filter_row * window_x.kernel + tap] =
        acc[tap][v];
  }
  __syncthreads();
  write_weights<THREADS_K>(operands, partials, [](int, Accumulator total) { return total; });
}

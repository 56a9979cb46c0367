// The weight gradient of a depthwise convolution over one or two axes.
//
// A thread keeps an accumulator for each weight of its channels in registers, and takes tiles of
// output pixels in turn, straight from global memory. It reads each input under a tile once, and
// accumulates it into every tap that meets it. At the end the block reduces its accumulators
// through shared memory, which is [THREADS_K, channel, tap].
//
//   VECTOR, ROWS, COLUMNS  a thread's channels, and the output pixels of a tile
//   THREADS_C              the block's threads along the channels
//   THREADS_K              K-split threads: those that divide the tiles of the same channels
//   SPLIT_K                whether blocks along z divide the tiles too
//   RESIDENT               the blocks that must fit on a multiprocessor
#include "../../common/split_k.cuh"

using Accumulators = Vector<Accumulator, VECTOR>;

constexpr int block_weights = THREADS_C * VECTOR * taps;

__device__ constexpr int span(Window w, int outputs) {
  return (outputs - 1) * w.stride + (w.kernel - 1) * w.dilation + 1;
}

// The tap at which an output meets an input, or -1 if none does. Both count from the tile's corner.
__device__ constexpr int tap_between(Window w, int output, int input) {
  const int reach = input - output * w.stride;
  return reach >= 0 && reach % w.dilation == 0 && reach / w.dilation < w.kernel ? reach / w.dilation
                                                                                : -1;
}

// Padding is loaded from these zeros, because selecting between a load and zero would wait for each
// load.
__device__ const uint4 zeros = {};

__device__ __forceinline__ Accumulators read(const Element* address, bool inside) {
  return convert<Accumulator>(
      load<VECTOR>(inside ? address : reinterpret_cast<const Element*>(&zeros)));
}

struct Mainloop {
  const Element *grad, *inputs;
  const Shape& shape;

  // Accumulates a tile that lies wholly within the output. It has no branch, so that its loads
  // overlap.
  template <int rows, int columns>
  __device__ __forceinline__ void add_tile(Accumulators (&acc)[taps], Index image, int y,
                                           int x) const {
    constexpr Window window_y = window(0), window_x = window(1);
    Accumulators grads[rows * columns];
#pragma unroll
    for (int r = 0; r < rows; ++r) {
      const Element* row =
          grad + ((image * shape.out_size[0] + y + r) * shape.out_size[1] + x) * out_channels;
#pragma unroll
      for (int c = 0; c < columns; ++c)
        grads[r * columns + c] = convert<Accumulator>(load<VECTOR>(row + c * out_channels));
    }

    const int top = y * window_y.stride - window_y.padding,
              left = x * window_x.stride - window_x.padding;
#pragma unroll
    for (int row = 0; row < span(window_y, rows); ++row) {
      const Index start =
          ((image * shape.in_size[0] + top + row) * shape.in_size[1] + left) * in_channels;
#pragma unroll
      for (int column = 0; column < span(window_x, columns); ++column) {
        const bool inside =
            within(top + row, shape.in_size[0]) & within(left + column, shape.in_size[1]);
        const Accumulators value = read(inputs + Index(start + column * in_channels), inside);
#pragma unroll
        for (int output = 0; output < rows * columns; ++output) {
          const int i = tap_between(window_y, output / columns, row);
          const int j = tap_between(window_x, output % columns, column);
          if (i < 0 || j < 0) continue;
#pragma unroll
          for (int v = 0; v < VECTOR; ++v)
            acc[i * window_x.kernel + j][v] += grads[output][v] * value[v];
        }
      }
    }
  }

  // A tile at the image's edge is accumulated pixel by pixel, because padding its gradients with
  // zeros would turn an infinite input into a NaN.
  __device__ __forceinline__ void add(Accumulators (&acc)[taps], Index image, int y, int x) const {
    const int rows = min(ROWS, shape.out_size[0] - y),
              columns = min(COLUMNS, shape.out_size[1] - x);
    if (rows == ROWS && columns == COLUMNS) return add_tile<ROWS, COLUMNS>(acc, image, y, x);
#pragma unroll 1
    for (int output = 0; output < rows * columns; ++output) {
      add_tile<1, 1>(acc, image, y + output / columns, x + output % columns);
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS_C* THREADS_K, RESIDENT)
    conv_depthwise_weight_gradient(Operands operands, Shape shape, Partials partials, Tiles tiles) {
  const int lane = threadIdx.x % THREADS_C, k_index = threadIdx.x / THREADS_C;
  const int channel = (blockIdx.x * THREADS_C + lane) * VECTOR;
  const Index end = channel < in_channels ? tiles.count : 0;
  const Mainloop mainloop = {operands.a + channel, operands.b + channel, shape};

  await_operands(operands, shape);
  Accumulators acc[taps] = {};
#pragma unroll 1
  for (Index tile = blockIdx.z * THREADS_K + k_index; tile < end; tile += gridDim.z * THREADS_K) {
    Index image = tile;
    const int x = take_coordinate(image, tiles.along_x) * COLUMNS;
    const int y = take_coordinate(image, tiles.along_y) * ROWS;
    mainloop.add(acc, image, y, x);
  }

  Accumulator* subtotals = shared_at<Accumulator>(0);  // [THREADS_K, block_weights]
#pragma unroll
  for (int i = 0; i < VECTOR * taps; ++i)
    subtotals[threadIdx.x * VECTOR * taps + i] = acc[i % taps][i / taps];
  __syncthreads();
#pragma unroll 1
  for (int weight = threadIdx.x; weight < block_weights; weight += THREADS_C * THREADS_K) {
    const Index offset = Index(blockIdx.x) * block_weights + weight;
    Accumulator total = 0;
    for (int other = 0; other < THREADS_K; ++other)
      total += subtotals[other * block_weights + weight];
    if (offset < partials.outputs) write_result<SPLIT_K, 1>(operands, partials, offset, 0, {total});
  }
}

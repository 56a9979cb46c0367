// The weight gradient of a depthwise convolution over one or two axes.
//
// A persistent block takes tiles of output pixels in turn, and copies the next tile's gradient and
// patch of input to shared memory while it computes this one. A thread has a few channels and one
// row of the filter, whose accumulators stay in registers. It takes strips of COLUMNS outputs,
// reads each input under a strip once, and accumulates it into every tap that meets it.
//
// A stage of shared memory holds the patch and then the gradient, each as [rows, pitch, CHANNELS].
// The pitches are odd, which keeps the rows that a warp reads in distinct banks. At the end the
// block reduces its accumulators through shared memory, and blocks along z leave partial sums.
//
//   VECTOR, CHANNELS       the channels of a thread, and of the block
//   ROWS, STRIPS, COLUMNS  a tile's rows, the strips in each, and the outputs in a strip
//   THREADS_K              K-split threads: those that divide a tile's strips among them
//   COPY_VECTOR            the elements in one copy to shared memory
//   RESIDENT               the blocks that must fit on a multiprocessor
#include "../../common/geometry.cuh"

using Accumulators = Vector<Accumulator, VECTOR>;

__host__ __device__ constexpr int span(Window w, int outputs) {
  return (outputs - 1) * w.stride + (w.kernel - 1) * w.dilation + 1;
}

constexpr Window window_y = window(0), window_x = window(1);
constexpr int lanes = CHANNELS / VECTOR, threads = lanes * window_y.kernel * THREADS_K;
constexpr int tile_width = STRIPS * COLUMNS;
constexpr int patch_height = span(window_y, ROWS), patch_width = span(window_x, tile_width);
constexpr int patch_pitch = (patch_width | 1) * CHANNELS, grad_pitch = (tile_width | 1) * CHANNELS;
constexpr int patch_size = patch_height * patch_pitch;
constexpr int stage_bytes = ceil_div((patch_size + ROWS * grad_pitch) * sizeof(Element), 16) * 16;

struct Corner {
  int x, y;
  Index image;

  __device__ __forceinline__ Corner(const Tiles& tiles, Index tile) : image(tile) {
    x = take_coordinate(image, tiles.along_x) * tile_width;
    y = take_coordinate(image, tiles.along_y) * ROWS;
  }
};

// Starts to copy the block's channels of a rectangle of pixels, with zeros outside the image.
template <int height, int width>
__device__ __forceinline__ void load_pixels(Element* to, const Element* from, const int* size,
                                            int channels, Index image, int top, int left) {
  constexpr int copies = CHANNELS / COPY_VECTOR, pitch = (width | 1) * CHANNELS;
  const Index row_pitch = Index(size[1]) * channels;
  for_each_in_block<height, width * copies, threads>([&](int row, unsigned copy) {
    const int column = copy / copies, in_block = copy % copies * COPY_VECTOR;
    const int channel = blockIdx.x * CHANNELS + in_block;
    const Index first =
        ((image * size[0] + top + row) * size[1] + left + column) * channels + channel;
    const bool exists = within(left + column, size[1]) & channel < channels;
    Element* place = to + row * pitch + column * CHANNELS + in_block;
    return [=](int below) {
      copy_async<COPY_VECTOR>(place + below * pitch, from + Index(first + below * row_pitch),
                              exists & within(top + row + below, size[0]));
    };
  });
}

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

extern "C" __global__ void __launch_bounds__(threads, RESIDENT)
    conv_depthwise_weight_gradient(Operands operands, Shape shape, Partials partials, Tiles tiles,
                                   int channels) {
  const int channel = threadIdx.x % lanes * VECTOR;
  const int filter_row = threadIdx.x / lanes % window_y.kernel;
  const int k_index = threadIdx.x / lanes / window_y.kernel;
  const auto load_tile = [&](Index tile, int stage) {
    if (tile >= tiles.count) return;
    const Corner at(tiles, tile);
    Element* patch = shared_at<Element>(stage * stage_bytes);
    load_pixels<patch_height, patch_width>(patch, operands.b, shape.in_size, channels, at.image,
                                           at.y * window_y.stride - window_y.padding,
                                           at.x * window_x.stride - window_x.padding);
    load_pixels<ROWS, tile_width>(patch + patch_size, operands.a, shape.out_size, channels,
                                  at.image, at.y, at.x);
    commit_copies();
  };

  await_operands(operands, shape);
  load_tile(blockIdx.z, 0);
  Accumulators acc[window_x.kernel] = {};
  int stage = 0;
#pragma unroll 1
  for (Index tile = blockIdx.z; tile < tiles.count; tile += gridDim.z, stage ^= 1) {
    await_copies();
    __syncthreads();  // this tile has arrived, and every thread is done with the previous one
    load_tile(tile + gridDim.z, stage ^ 1);
    const Corner at(tiles, tile);
    const Element* patch = shared_at<Element>(stage * stage_bytes) + channel;
    const int strips = min(ROWS, shape.out_size[0] - at.y) * STRIPS;
#pragma unroll 1
    for (unsigned strip = k_index; strip < strips; strip += THREADS_K) {
      const int row = strip / STRIPS, column = strip % STRIPS * COLUMNS;
      const Element* grads = patch + patch_size + row * grad_pitch + column * CHANNELS;
      const Element* inputs =
          patch + column * window_x.stride * CHANNELS +
          (row * window_y.stride + filter_row * window_y.dilation) * patch_pitch;
      const int count = shape.out_size[1] - at.x - column;
      count >= COLUMNS ? add_strip(acc, inputs, grads, COLUMNS)
                       : add_strip(acc, inputs, grads, count);
    }
  }

  constexpr int block_weights = CHANNELS * taps;
  Accumulator* subtotals = shared_at<Accumulator>(0);  // [THREADS_K, CHANNELS, taps]
  __syncthreads();
#pragma unroll
  for (int i = 0; i < VECTOR * window_x.kernel; ++i) {
    const int v = i / window_x.kernel, tap = i % window_x.kernel;
    subtotals[k_index * block_weights + (channel + v) * taps + filter_row * window_x.kernel + tap] =
        acc[tap][v];
  }
  __syncthreads();
  for (int weight = threadIdx.x; weight < block_weights; weight += threads) {
    const Index offset = Index(blockIdx.x) * block_weights + weight;
    if (offset >= partials.outputs) break;
    Vector<Accumulator, 1> total = {};
#pragma unroll
    for (int other = 0; other < THREADS_K; ++other)
      total[0] += subtotals[other * block_weights + weight];
    gridDim.z > 1 ? write_result<true>(operands, partials, offset, 0, total)
                  : write_result<false>(operands, partials, offset, 0, total);
  }
}

// Depthwise convolution over one or two axes, and its data gradient.
//
// A block first copies its patch of input to shared memory, so that all of its loads are in flight
// together. Each thread keeps its channels' filters in registers, reads and widens each input under
// its outputs once, and accumulates it into every output that has a tap there.
//
// Shared memory holds the patch as [patch_height, patch_width, CHANNELS], then the filters as
// [taps, filter_pitch]. With a dilation, a block takes outputs that lie `gap` apart. Their inputs
// then lie on a lattice with the dilation for its spacing, and on that lattice the filter is dense.
// A data gradient has the filter flipped. With a stride, `phases` outputs in turn share their first
// input, and each meets only every `phases`-th tap, so no product is spent on a zero.
//
//   VECTOR, ROWS, COLUMNS  a thread's channels, and its tile of outputs
//   CHANNELS               the block's channels
//   THREADS_Y, THREADS_X   the threads' tiles along the block's height and width
//   COPY_VECTOR            the elements in one copy to shared memory
//   SKEW                   padding in a row of the patch, against bank conflicts
//   RESIDENT               the blocks that must fit on a multiprocessor
#include "../../common/channels.cuh"
#include "../../common/geometry.cuh"

constexpr bool transposed = pass == Pass::data_gradient;

struct Axis {
  int kernel, stride, padding, dilation;
  int gap;   // the distance between a block's outputs, in the image
  int step;  // the distance between those outputs' windows, on the lattice

  int phases, first_tap;  // the tap with which the first output meets the first input

  constexpr int advance(int outputs) const { return outputs * step / phases; }
  constexpr int tap_between(int output, int input) const {
    return input * phases - output * step + first_tap;
  }
  constexpr int span(int outputs) const {
    const int last = (outputs - 1) * step + kernel - 1 - first_tap;
    return last < 0 ? 1 : last / phases + 1;
  }

  __device__ int first_input(int output) const { return output / phases * stride - padding; }

  // The first output of the block with this index along the axis.
  __device__ int first_output(int block, int outputs) const {
    return block % gap + block / gap * outputs * gap;
  }
};

__host__ __device__ constexpr Axis axis_of(Window w) {
  if (!transposed) {
    return {w.kernel, w.stride, w.padding, w.dilation, w.dilation / w.gcd, w.stride / w.gcd, 1, 0};
  }
  const int padding = (w.kernel - 1) * w.dilation - w.padding;
  const int first_tap = (padding % w.stride + w.stride) % w.stride;
  return {w.kernel, 1,        (padding - first_tap) / w.stride, w.dilation, w.dilation, 1,
          w.stride, first_tap};
}

constexpr int lanes = CHANNELS / VECTOR, threads = lanes * THREADS_Y * THREADS_X;
constexpr int patch_height = axis_of(window(0)).span(THREADS_Y * ROWS);
constexpr int patch_width = axis_of(window(1)).span(THREADS_X * COLUMNS);
constexpr int filter_pitch = CHANNELS + 4;

using Accumulators = Vector<Accumulator, VECTOR>;

// After each thread's columns come SKEW spare elements, which keep a warp's reads in distinct
// banks.
__host__ __device__ constexpr int column_offset(unsigned column) {
  return column * CHANNELS + column / axis_of(window(1)).advance(COLUMNS) * SKEW;
}
constexpr int patch_pitch = column_offset(patch_width);

__device__ __forceinline__ Element* patch_at(int row, int column, int channel) {
  const unsigned offset = row * patch_pitch + column_offset(column) + channel;
  return shared_at<Element>(opaque<unsigned>(offset * sizeof(Element)));
}

// The block's input, by rows and columns of the lattice.
struct Input {
  const Element* data;
  Index image;
  int top, left, height, width;

  __device__ __forceinline__ bool has(int row, int column) const {
    return within(top + row * window(0).dilation, height) &
           within(left + column * window(1).dilation, width);
  }

  __device__ __forceinline__ Index row_pitch() const {
    return Index(width) * window(0).dilation * input_pitch;
  }

  __device__ __forceinline__ Index offset(int row, int column, int channel) const {
    const Index pixel = (image * height + top) * width + left + column * window(1).dilation;
    return opaque<Index>(pixel * input_pitch + row * row_pitch() + channel);
  }
};

__device__ __forceinline__ void load_patch(const Input& input, int channels) {
  constexpr int copies = CHANNELS / COPY_VECTOR;
  for_each_in_block<patch_height, patch_width * copies, threads>([&](int row, unsigned copy) {
    const int column = copy / copies, channel = copy % copies * COPY_VECTOR;
    Element* to = patch_at(row, column, channel);
    const Index from = input.offset(row, column, channel);
    return [=, &input](int below) {
      copy_async<COPY_VECTOR>(to + below * patch_pitch,
                              input.data + Index(from + below * input.row_pitch()),
                              input.has(row + below, column) & channel < channels);
    };
  });
  commit_copies();
}

// The filters lie in shared memory as [tap, channel], so that a warp reads them densely. Returns
// whether the weights that this thread copied are finite.
__device__ __forceinline__ bool load_filters(Accumulator* filters, const Element* weights,
                                             int channels) {
  Accumulator zero = 0;
  for_each_in_block<CHANNELS, taps, threads>([&](int channel, int tap) {
    const Element* from = weights + opaque(channel * taps + tap);
    Accumulator* to =
        filters + opaque((transposed ? taps - 1 - tap : tap) * filter_pitch + channel);
    return [=, &zero](int below) {
      if (in_channels % CHANNELS == 0 || channel + below < channels) {
        const Accumulator weight = from[below * taps];
        to[below] = weight;
        zero += 0 * weight;
      }
    };
  });
  return zero == 0;
}

// One output of the block's tile, from only those inputs that exist.
__device__ __forceinline__ Accumulator sum_within(const Input& input, const Accumulator* filters,
                                                  int r, int c, int channel) {
  constexpr Axis axis_y = axis_of(window(0)), axis_x = axis_of(window(1));
  Accumulator sum = 0;
#pragma unroll 1
  for (int tap = 0; tap < taps; ++tap) {
    const int row = tap / axis_x.kernel - axis_y.tap_between(r, 0);
    const int column = tap % axis_x.kernel - axis_x.tap_between(c, 0);
    if (row % axis_y.phases || column % axis_x.phases) continue;
    if (!input.has(row / axis_y.phases, column / axis_x.phases)) continue;
    const Accumulator value = *patch_at(row / axis_y.phases, column / axis_x.phases, channel);
    sum += value * filters[tap * filter_pitch + channel];
  }
  return sum;
}

extern "C" __global__ void __launch_bounds__(threads, RESIDENT)
    conv_depthwise(Operands operands, Shape shape, Tiles tiles) {
  constexpr Axis axis_y = axis_of(window(0)), axis_x = axis_of(window(1));
  Accumulator* filters = shared_at<Accumulator>(patch_height * patch_pitch * sizeof(Element));
  const int* in_size = transposed ? shape.out_size : shape.in_size;
  const int* out_size = transposed ? shape.in_size : shape.out_size;

  constexpr int channel_tiles = ceil_div(in_channels, CHANNELS);
  const int first_channel = blockIdx.x % channel_tiles * CHANNELS;
  const int channels =
      in_channels % CHANNELS == 0 ? CHANNELS : min(in_channels - first_channel, CHANNELS);
  Index image = blockIdx.x / channel_tiles;
  const int left = axis_x.first_output(take_coordinate(image, tiles.along_x), THREADS_X * COLUMNS);
  const int top = axis_y.first_output(take_coordinate(image, tiles.along_y), THREADS_Y * ROWS);
  const Input input = {operands.a + first_channel, image,      axis_y.first_input(top),
                       axis_x.first_input(left),   in_size[0], in_size[1]};

  await_operands(operands, shape);
  load_patch(input, channels);
  bool finite = load_filters(filters, operands.b + Index(first_channel) * taps, channels);
  await_copies();
  if (overhangs) finite = __syncthreads_and(finite);
  if (!overhangs) __syncthreads();

  const int channel = threadIdx.x % lanes * VECTOR;
  const int first_column = threadIdx.x / lanes % THREADS_X * COLUMNS;
  const int first_row = threadIdx.x / lanes / THREADS_X * ROWS;
  const int x = left + first_column * axis_x.gap, y = top + first_row * axis_y.gap;
  if (channel >= channels || x >= out_size[1] || y >= out_size[0]) return;

  if (overhangs && !finite) {
#pragma unroll 1
    for (int item = 0; item < ROWS * COLUMNS * VECTOR; ++item) {
      const int r = item / VECTOR / COLUMNS, c = item / VECTOR % COLUMNS;
      const int own = channel + item % VECTOR, at_y = y + r * axis_y.gap, at_x = x + c * axis_x.gap;
      if (at_y >= out_size[0] || at_x >= out_size[1]) continue;
      const Index pixel = (image * out_size[0] + at_y) * out_size[1] + at_x;
      const Accumulator sum = sum_within(input, filters, first_row + r, first_column + c, own);
      write_output<1>(operands, {sum},
                      {first_channel + own, pixel * out_channels + first_channel + own});
    }
    return;
  }

  Accumulators filter[taps];
#pragma unroll
  for (int tap = 0; tap < taps; ++tap) {
    filter[tap] = load<VECTOR>(filters + tap * filter_pitch + channel);
  }

  const Element* thread_patch =
      patch_at(axis_y.advance(first_row), axis_x.advance(first_column), channel);
  Accumulators acc[ROWS][COLUMNS] = {};
  const auto affine = affine_of(operands).at<VECTOR>(first_channel + channel);
  const Index pixel = (image * out_size[0] + y) * out_size[1] + x;
  const Index corner = opaque<Index>(pixel * out_channels + first_channel + channel);
  const auto write = [&](int r) {
    const Index row = corner + Index(out_size[1]) * out_channels * r * axis_y.gap;
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c) {
      const bool inside = y + r * axis_y.gap < out_size[0] & x + c * axis_x.gap < out_size[1];
      const Index offset = Index(c) * axis_x.gap * out_channels;
      write_output(operands, affine, acc[r][c], {first_channel + channel, offset, inside, row});
    }
  };

#pragma unroll
  for (int row = 0; row < axis_y.span(ROWS); ++row) {
#pragma unroll
    for (int column = 0; column < axis_x.span(COLUMNS); ++column) {
      const Accumulators value = convert<Accumulator>(
          load<VECTOR>(thread_patch + row * patch_pitch + column_offset(column)));
#pragma unroll
      for (int output = 0; output < ROWS * COLUMNS; ++output) {
        const int r = output / COLUMNS, c = output % COLUMNS;
        const int i = axis_y.tap_between(r, row), j = axis_x.tap_between(c, column);
        if (!within(i, axis_y.kernel) || !within(j, axis_x.kernel)) continue;
#pragma unroll
        for (int v = 0; v < VECTOR; ++v)
          acc[r][c][v] += value[v] * filter[i * axis_x.kernel + j][v];
      }
    }
    // Writing a row as soon as it is finished frees its registers.
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      if (axis_y.span(r + 1) == row + 1) write(r);
    }
  }
}

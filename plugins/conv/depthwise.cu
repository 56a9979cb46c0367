// Depthwise convolution over one or two axes, and its data gradient where the stride is one.
//
// A thread keeps the filters of VECTOR channels in registers and computes ROWS by COLUMNS outputs.
// It reads and widens each input under them once, and feeds it to every output with a tap there.
// A block is CHANNELS deep, and DOWN by ACROSS such threads. It first copies its patch of input to
// shared memory, COPY_VECTOR at a time, so that all of its reads are in flight together.
//
// With a dilation, a block takes outputs that lie `gap` apart. Their inputs then lie one dilation
// apart, and on that lattice the filter is dense.
#include "epilogue.cuh"

constexpr bool transposed = pass == Pass::data_gradient;

struct Axis {
  int kernel, stride, padding, dilation;
  int gap;   // between a block's outputs, in the image
  int step;  // between their windows, on the lattice

  constexpr int span(int outputs) const { return (outputs - 1) * step + kernel; }

  // The first output of the block with this index along the axis.
  __device__ int first_output(int block, int outputs) const {
    return block % gap + block / gap * outputs * gap;
  }
};

__host__ __device__ constexpr Axis axis_of(Window w) {
  const int padding = transposed ? (w.kernel - 1) * w.dilation - w.padding : w.padding;
  return {w.kernel, w.stride, padding, w.dilation, w.dilation / w.common, w.stride / w.common};
}

constexpr int lanes = CHANNELS / VECTOR, threads = lanes * DOWN * ACROSS;
constexpr int patch_height = axis_of(window(0)).span(DOWN * ROWS);
constexpr int patch_width = axis_of(window(1)).span(ACROSS * COLUMNS);
constexpr int filter_pitch = CHANNELS + 4;

using Sums = Vector<Sum, VECTOR>;

// After each thread's columns come SKEW spare elements, which keep a warp's reads in distinct
// banks.
__host__ __device__ constexpr int column_offset(unsigned column) {
  return column * CHANNELS + column / (COLUMNS * axis_of(window(1)).step) * SKEW;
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
    return Index(width) * window(0).dilation * in_channels;
  }

  __device__ __forceinline__ Index offset(int row, int column, int channel) const {
    const Index pixel = (image * height + top) * width + left + column * window(1).dilation;
    return opaque<Index>(pixel * in_channels + row * row_pitch() + channel);
  }
};

__device__ __forceinline__ void fetch_patch(const Input& input, int channels) {
  constexpr int copies = CHANNELS / COPY_VECTOR;
  sweep<patch_height, patch_width * copies, threads>([&](int row, unsigned copy) {
    const int column = copy / copies, channel = copy % copies * COPY_VECTOR;
    Element* to = patch_at(row, column, channel);
    const Index from = input.offset(row, column, channel);
    return [=, &input](int down) {
      copy_async<COPY_VECTOR>(to + down * patch_pitch,
                              input.data + Index(from + down * input.row_pitch()),
                              input.has(row + down, column) & channel < channels);
    };
  });
  commit_copies();
}

// The filters lie in shared memory as [tap, channel], so that a warp reads them densely.
__device__ __forceinline__ void fetch_filters(Sum* filters, const Element* weights, int channels) {
  sweep<CHANNELS, taps, threads>([&](int channel, int tap) {
    const Element* from = weights + opaque(channel * taps + tap);
    Sum* to = filters + opaque((transposed ? taps - 1 - tap : tap) * filter_pitch + channel);
    return [=](int down) {
      if (in_channels % CHANNELS == 0 || channel + down < channels) to[down] = from[down * taps];
    };
  });
}

extern "C" __global__ void __launch_bounds__(threads, RESIDENT)
    conv_depthwise(Operands operands, Shape shape, Tiles tiles) {
  constexpr Axis down = axis_of(window(0)), across = axis_of(window(1));
  Sum* filters = shared_at<Sum>(patch_height * patch_pitch * sizeof(Element));
  const int* in_size = transposed ? shape.out_size : shape.in_size;
  const int* out_size = transposed ? shape.in_size : shape.out_size;

  constexpr int channel_tiles = ceil_div(in_channels, CHANNELS);
  const int first_channel = blockIdx.x % channel_tiles * CHANNELS;
  const int channels =
      in_channels % CHANNELS == 0 ? CHANNELS : min(in_channels - first_channel, CHANNELS);
  Index image = blockIdx.x / channel_tiles;
  const int left = across.first_output(take_coordinate(image, tiles.across), ACROSS * COLUMNS);
  const int top = down.first_output(take_coordinate(image, tiles.down), DOWN * ROWS);
  const Input input = {
      operands.left + first_channel,         image,      top * down.stride - down.padding,
      left * across.stride - across.padding, in_size[0], in_size[1]};

  await_operands(operands, shape);
  fetch_patch(input, channels);
  fetch_filters(filters, operands.right + Index(first_channel) * taps, channels);
  await_copies();
  __syncthreads();

  const int channel = threadIdx.x % lanes * VECTOR;
  const int first_column = threadIdx.x / lanes % ACROSS * COLUMNS;
  const int first_row = threadIdx.x / lanes / ACROSS * ROWS;
  const int x = left + first_column * across.gap, y = top + first_row * down.gap;
  if (channel >= channels || x >= out_size[1] || y >= out_size[0]) return;

  Sums filter[taps];
#pragma unroll
  for (int tap = 0; tap < taps; ++tap) {
    filter[tap] = load<VECTOR>(filters + tap * filter_pitch + channel);
  }

  const Element* mine = patch_at(first_row * down.step, first_column * across.step, channel);
  Sums sums[ROWS][COLUMNS] = {};
  const Epilogue<VECTOR> epilogue(operands, first_channel + channel);
  const Index pixel = (image * out_size[0] + y) * out_size[1] + x;
  const Index corner = opaque<Index>(pixel * out_channels + first_channel + channel);
  const auto write = [&](int r) {
    const auto row = epilogue.moved(corner + Index(out_size[1]) * out_channels * r * down.gap);
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c) {
      const bool inside = y + r * down.gap < out_size[0] & x + c * across.gap < out_size[1];
      row.write(Index(c) * across.gap * out_channels, sums[r][c], inside);
    }
  };

#pragma unroll
  for (int row = 0; row < down.span(ROWS); ++row) {
#pragma unroll
    for (int column = 0; column < across.span(COLUMNS); ++column) {
      const Sums value =
          convert<Sum>(load<VECTOR>(mine + row * patch_pitch + column_offset(column)));
#pragma unroll
      for (int output = 0; output < ROWS * COLUMNS; ++output) {
        const int r = output / COLUMNS, c = output % COLUMNS;
        const int i = row - r * down.step, j = column - c * across.step;
        if (!within(i, down.kernel) || !within(j, across.kernel)) continue;
#pragma unroll
        for (int v = 0; v < VECTOR; ++v)
          sums[r][c][v] += value[v] * filter[i * across.kernel + j][v];
      }
    }
    // Writing a row as soon as it is finished frees its registers.
    const int past_first = row - (down.kernel - 1);
    if (past_first >= 0 && past_first % down.step == 0) write(past_first / down.step);
  }
}

// Depthwise convolution over one or two axes, and its data gradient where the stride is one.
//
// A thread keeps the filters of VECTOR channels in registers and computes ROWS by COLUMNS outputs.
// It reads and widens each input under them once, and feeds it to every output with a tap there.
// A block is CHANNELS deep, and DOWN by ACROSS such threads. If STAGED, it first copies its patch
// of input to shared memory, COPY_VECTOR at a time, so that all of its reads are in flight
// together.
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
using Elements = Vector<Element, VECTOR>;

// After each thread's columns come SKEW spare elements, which keep a warp's reads in distinct
// banks.
__host__ __device__ constexpr int column_offset(unsigned column) {
  return column * CHANNELS + column / (COLUMNS * axis_of(window(1)).step) * SKEW;
}
constexpr int patch_pitch = column_offset(patch_width);

// The block's input, by rows and columns of the lattice.
struct Input {
  const Element* data;
  Index image;
  int top, left, height, width;

  __device__ __forceinline__ bool has(int row, int column) const {
    return within(top + row * window(0).dilation, height) &
           within(left + column * window(1).dilation, width);
  }

  __device__ __forceinline__ const Element* at(int row, int column) const {
    const Index start = (image * height + top + row * window(0).dilation) * width * in_channels;
    return data + start + (left + column * window(1).dilation) * (long long)in_channels;
  }
};

// A thread keeps its column and channels, and steps down the patch.
__device__ __forceinline__ void fetch_patch(Element* patch, const Input& input, int channels) {
  constexpr int copies_a_pixel = CHANNELS / COPY_VECTOR,
                copies_a_row = patch_width * copies_a_pixel;
  constexpr int rows_a_turn = threads > copies_a_row ? threads / copies_a_row : 1;
#pragma unroll
  for (int start = 0; start < copies_a_row; start += threads) {
    const unsigned copy = start + threadIdx.x;
    const int first_row = copy / copies_a_row, column = copy % copies_a_row / copies_a_pixel;
    const int channel = copy % copies_a_pixel * COPY_VECTOR;
    if (first_row >= rows_a_turn || channel >= channels) continue;
#pragma unroll
    for (int down = 0; down < patch_height; down += rows_a_turn) {
      const int row = first_row + down;
      if (down + rows_a_turn > patch_height && row >= patch_height) continue;
      copy_async<COPY_VECTOR>(patch + row * patch_pitch + column_offset(column) + channel,
                              input.at(row, column) + channel, input.has(row, column));
    }
  }
  commit_copies();
}

// Turns [channel, tap] into [tap, channel], so that both the reads here and those later are dense.
__device__ __forceinline__ void fetch_filters(Sum* filters, const Element* weights, int channels) {
  constexpr int turns = ceil_div(CHANNELS * taps, threads);
  Element read[turns];
#pragma unroll
  for (int turn = 0; turn < turns; ++turn) {
    read[turn] = weights[min(int(turn * threads + threadIdx.x), channels * taps - 1)];
  }
#pragma unroll
  for (int turn = 0; turn < turns; ++turn) {
    const unsigned item = turn * threads + threadIdx.x;
    const int tap = transposed ? taps - 1 - item % taps : item % taps;
    if (item < CHANNELS * taps) filters[tap * filter_pitch + item / taps] = read[turn];
  }
}

extern "C" __global__ void __launch_bounds__(threads, RESIDENT)
    conv_depthwise(Operands operands, Shape shape, Tiles tiles) {
  constexpr Axis down = axis_of(window(0)), across = axis_of(window(1));
  extern __shared__ uint4 shared[];
  Element* patch = reinterpret_cast<Element*>(shared);
  Sum* filters = reinterpret_cast<Sum*>(patch + (STAGED ? patch_height * patch_pitch : 0));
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
  if (STAGED) fetch_patch(patch, input, channels);
  fetch_filters(filters, operands.right + Index(first_channel) * taps, channels);
  if (STAGED) await_copies();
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

  const Element* mine = patch + first_row * down.step * patch_pitch +
                        column_offset(first_column * across.step) + channel;
  const auto read = [&](int row, int column) -> Elements {
    if (STAGED) return load<VECTOR>(mine + row * patch_pitch + column_offset(column));
    row += first_row * down.step;
    column += first_column * across.step;
    return input.has(row, column) ? load<VECTOR>(input.at(row, column) + channel) : Elements{};
  };

  Sums sums[ROWS][COLUMNS] = {};
  const Epilogue<VECTOR> epilogue(operands, first_channel + channel);
  const auto write = [&](int r) {
    const Index pixel = (image * out_size[0] + y + r * down.gap) * out_size[1] + x;
    const auto row = epilogue.moved(pixel * out_channels + first_channel + channel);
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c) {
      if (y + r * down.gap < out_size[0] && x + c * across.gap < out_size[1]) {
        row.write(Index(c) * across.gap * out_channels, sums[r][c]);
      }
    }
  };

#pragma unroll
  for (int row = 0; row < down.span(ROWS); ++row) {
#pragma unroll
    for (int column = 0; column < across.span(COLUMNS); ++column) {
      const Sums value = convert<Sum>(read(row, column));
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
    // Writing a finished row frees its registers, but no global read could move above the write.
    const int past_first = row - (down.kernel - 1);
    if (STAGED && past_first >= 0 && past_first % down.step == 0) write(past_first / down.step);
  }
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    if (!STAGED) write(r);
  }
}

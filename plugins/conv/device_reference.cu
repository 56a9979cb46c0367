// Any pass of any convolution in float64, to check the algorithms on large layers. It shares none
// of their indexing, and takes the whole geometry as an argument, so that layers share its
// binaries.
//
// Each pass is a set of matrix products, C[row, column] = sum of a(row, step)[k] * b(column,
// step)[k] over steps and k. A step is a tap, and k a channel, but in the weight gradient a step is
// a row of the output's pixels and k runs along it. There, blocks along y share the steps.
//
//   PASS   the struct below that describes the pass
//   TILED  whether a block takes a tile of C through shared memory, or each thread one element
#include "../common/epilogue.cuh"

using Long = long long;

struct Axis {
  Long input, output, kernel, stride, padding, dilation;
};

struct Layer {
  Axis axes[3];
  Long groups, inputs, outputs, taps;  // the channels are those of one group
  Long products, rows, columns, steps, depth;
};

// Values that are `stride` apart. Those outside [first, end) are zeros.
struct Line {
  const double* data;
  Long offset, stride, first, end;

  __device__ double operator[](Long k) const {
    return k >= first && k < end ? data[offset + k * stride] : 0;
  }
};

// The pixel that a tap joins to this one in the other image, over the first `count` axes, or -1.
template <bool from_output, int count = 3>
__device__ Long joined(const Layer& layer, Long pixel, Long tap) {
  Long other = 0, span = 1;
#pragma unroll
  for (int axis = count - 1; axis >= 0; --axis) {
    const Axis& a = layer.axes[axis];
    const Long size = from_output ? a.output : a.input, others = from_output ? a.input : a.output;
    const Long at = pixel % size, shift = tap % a.kernel * a.dilation - a.padding;
    const Long there = from_output ? at * a.stride + shift : (at - shift) / a.stride;
    if (there < 0 || there >= others || (!from_output && (at - shift) % a.stride)) return -1;
    other += there * span;
    span *= others, pixel /= size, tap /= a.kernel;
  }
  return other + pixel * span;
}

template <bool is_forward>
struct ImagePass {
  const Operands& operands;
  const Layer& layer;
  Long group;

  __device__ Line a(Long pixel, Long tap) const {
    const Long source = joined<is_forward>(layer, pixel, tap), depth = layer.depth;
    return {operands.a, (source * layer.groups + group) * depth, 1, 0, source < 0 ? 0 : depth};
  }

  __device__ Line b(Long channel, Long tap) const {
    const Long filter = layer.taps * layer.inputs;
    const Long start = group * layer.outputs * filter + tap * layer.inputs;
    return {operands.b, start + channel * (is_forward ? filter : 1), is_forward ? 1 : filter, 0,
            layer.depth};
  }

  __device__ void write(Long pixel, Long column, double sum) const {
    const Long channel = group * layer.columns + column;
    const Index offset = pixel * layer.groups * layer.columns + channel;
    write_output(operands, Vector<double, 1>{sum}, {int(channel), offset});
  }
};

using forward = ImagePass<true>;
using data_gradient = ImagePass<false>;

struct weight_gradient {
  const Operands& operands;
  const Layer& layer;
  Long product, group = product % layer.groups, tap = product / layer.groups;

  __device__ Line a(Long channel, Long row) const {
    const Long pitch = layer.groups * layer.outputs;
    return {operands.a, row * layer.depth * pitch + group * layer.outputs + channel, pitch, 0,
            layer.depth};
  }

  __device__ Line b(Long channel, Long row) const {
    const Axis& x = layer.axes[2];
    const Long source = joined<true, 2>(layer, row, tap / x.kernel);
    const Long pitch = layer.groups * layer.inputs, shift = tap % x.kernel * x.dilation - x.padding;
    const Long first = (x.stride - 1 - shift) / x.stride;
    const Long end = source < 0 ? 0 : (x.input + x.stride - 1 - shift) / x.stride;
    return {operands.b, (source * x.input + shift) * pitch + group * layer.inputs + channel,
            x.stride * pitch, first, end < layer.depth ? end : layer.depth};
  }

  __device__ void write(Long row, Long column, double sum) const {
    const Long filter = group * layer.outputs + row;
    atomicAdd(operands.out + (filter * layer.taps + tap) * layer.inputs + column, sum);
  }
};

#if TILED
constexpr int tile = 64, side = 16, each = tile / side;  // a block is `side` threads squared

extern "C" __global__ void conv_reference(Operands operands, Layer layer) {
  __shared__ double a[side][tile], b[side][tile];
  const Long across = (layer.columns + tile - 1) / tile, rest = blockIdx.x / across;
  const Long left = blockIdx.x % across * tile, top = rest / layer.products * tile;
  const PASS pass = {operands, layer, rest % layer.products};
  const int line = threadIdx.x % tile, part = threadIdx.x / tile * each;
  const int x = threadIdx.x % side, y = threadIdx.x / side;

  double sums[each][each] = {};
  for (Long step = blockIdx.y; step < layer.steps; step += gridDim.y) {
    const Line row = top + line < layer.rows ? pass.a(top + line, step) : Line{};
    const Line column = left + line < layer.columns ? pass.b(left + line, step) : Line{};
    for (Long start = 0; start < layer.depth; start += side) {
      for (int k = part; k < part + each; ++k) {
        a[k][line] = row[start + k];
        b[k][line] = column[start + k];
      }
      __syncthreads();
#pragma unroll
      for (int k = 0; k < side; ++k) {
        for (int i = 0; i < each; ++i) {
          for (int j = 0; j < each; ++j) sums[i][j] += a[k][y + i * side] * b[k][x + j * side];
        }
      }
      __syncthreads();
    }
  }
#pragma unroll
  for (int element = 0; element < each * each; ++element) {
    const int i = element / each, j = element % each;
    const Long row = top + y + i * side, column = left + x + j * side;
    if (row < layer.rows && column < layer.columns) pass.write(row, column, sums[i][j]);
  }
}
#else
extern "C" __global__ void conv_reference(Operands operands, Layer layer) {
  const Long item = Long(blockIdx.x) * blockDim.x + threadIdx.x, rest = item / layer.columns;
  const Long column = item % layer.columns, row = rest / layer.products;
  if (row >= layer.rows) return;
  const PASS pass = {operands, layer, rest % layer.products};
  double sum = 0;
  for (Long step = blockIdx.y; step < layer.steps; step += gridDim.y) {
    const Line a = pass.a(row, step), b = pass.b(column, step);
    for (Long k = 0; k < layer.depth; ++k) sum += a[k] * b[k];
  }
  pass.write(row, column, sum);
}
#endif

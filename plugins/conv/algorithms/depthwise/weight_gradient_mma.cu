// The weight gradient of a depthwise convolution on `mma.sync`, for 16-bit floats.
//
// An MMA takes 8 channels of the input at two neighbouring taps as M, the same channels of the
// gradient as N, and 16 pixels as K. Only its two diagonals are kept. That is still as fast as
// plain multiply-adds at their peak, and needs no conversions and few instructions.
//
// A warp has 8 channels of a strip of the tile, which is 8 outputs wide. Its K is one row of the
// strip's upper half and one of the lower. It loads each row of the patch once for all rows of the
// filter. A persistent block takes tiles in turn, and blocks along z leave partial sums.
// weight_gradient_tile.cuh has the other macros.
//
//   STAGES    the tiles in the pipeline
//   RESIDENT  the blocks that must fit on a multiprocessor
#include <autotune/mma.cuh>

#include "weight_gradient_tile.cuh"

constexpr int octets = CHANNELS / 8, strips = TILE_WIDTH / 8, half_height = TILE_HEIGHT / 2;
constexpr int tap_pairs = ceil_div(window_x.kernel, 2);

struct Warp {
  const int lane = lane_index(), octet = threadIdx.x / 32 % octets,
            strip = threadIdx.x / 32 / octets;
  FragmentC acc[window_y.kernel][tap_pairs][1] = {};

  __device__ __forceinline__ void multiply(const Element* patch) {
    const int column = 8 * strip + lane % 8, odd = lane / 8 % 2, late = lane / 16;
    // One load has two rows of the gradient. An odd last row is loaded twice.
    const Element* grads =
        patch + patch_size + odd * half_height * grad_pitch + column * PIXEL_PITCH + 8 * octet;
    FragmentB b[half_height + 1][1];
#pragma unroll
    for (int y = 0; y < half_height; y += 2) {
      const auto words =
          load_matrices<true>(grads + (y + (y + 1 < half_height) * late) * grad_pitch);
      b[y][0] = {words[0], words[1]}, b[y + 1][0] = {words[2], words[3]};
    }
    const Element* inputs = patch + late * half_height * window_y.stride * patch_pitch +
                            column * window_x.stride * PIXEL_PITCH + 8 * octet;
#pragma unroll
    for (int row = 0; row < span(window_y, half_height); ++row) {
      FragmentA a[tap_pairs];
#pragma unroll
      for (int pair = 0; pair < tap_pairs; ++pair) {
        const int tap = 2 * pair + (2 * pair + 1 < window_x.kernel) * odd;
        a[pair] =
            load_matrices<true>(inputs + row * patch_pitch + tap * window_x.dilation * PIXEL_PITCH);
      }
#pragma unroll
      for (int tap = 0; tap < window_y.kernel; ++tap) {
        const int top = row - tap * window_y.dilation, y = top / window_y.stride;
        if (top >= 0 && top % window_y.stride == 0 && y < half_height)
          mma<Element>(acc[tap], a, b[y]);
      }
    }
  }

  // Shared memory becomes [strips, CHANNELS, taps].
  __device__ __forceinline__ void store_diagonals() const {
    if (lane / 8 != lane % 4) return;
    float* to = shared_at<float>(0) + strip * block_weights + (8 * octet + lane / 4) * taps;
#pragma unroll
    for (int tap = 0; tap < taps; ++tap) {
      const int x = tap % window_x.kernel;
      const FragmentC& sums = acc[tap / window_x.kernel][x / 2][0];
      to[tap] = lane / 4 % 2 ? sums[x % 2 * 2 + 1] : sums[x % 2 * 2];
    }
  }
};

// One weight's sum over the block's tiles, in plain multiply-adds. The zeros past the gradient's
// edge turn an infinite input into a NaN in taps that never meet it.
__device__ __noinline__ float simt_dot(const Element* grad, const Element* x, const Shape& shape,
                                       const Tiles& tiles, int channels, int weight) {
  const int channel = blockIdx.x * CHANNELS + weight / taps, tap = weight % taps;
  const int *in_size = shape.in_size, *out_size = shape.out_size;
  double sum = 0;
#pragma unroll 1
  for (Index tile = blockIdx.z; tile < tiles.count; tile += gridDim.z) {
    const Corner at(tiles, tile);
#pragma unroll 1
    for (int k = 0; k < TILE_HEIGHT * TILE_WIDTH && sum == sum; ++k) {  // A true NaN stays one.
      const int row = at.y + k / TILE_WIDTH, column = at.x + k % TILE_WIDTH;
      const int in_row =
          row * window_y.stride - window_y.padding + tap / window_x.kernel * window_y.dilation;
      const int in_column =
          column * window_x.stride - window_x.padding + tap % window_x.kernel * window_x.dilation;
      if (row >= out_size[0] || column >= out_size[1] || !within(in_row, in_size[0]) ||
          !within(in_column, in_size[1]))
        continue;
      const Index output = (at.image * out_size[0] + row) * out_size[1] + column;
      const Index input = (at.image * in_size[0] + in_row) * in_size[1] + in_column;
      sum += float(grad[output * channels + channel]) * float(x[input * channels + channel]);
    }
  }
  return sum;
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
    conv_depthwise_weight_gradient_mma(Operands operands, const __grid_constant__ Shape shape,
                                       Partials partials, const __grid_constant__ Tiles tiles,
                                       int channels) {
  await_operands(operands, shape);
#pragma unroll 1
  for (int stage = 0; stage < STAGES - 1; ++stage) {
    load_tile(operands, shape, tiles, channels, blockIdx.z + stage * gridDim.z, stage);
  }
  Warp warp;
  int stage = 0, spare = STAGES - 1;
#pragma unroll 1
  for (Index tile = blockIdx.z; tile < tiles.count; tile += gridDim.z) {
    await_copies<STAGES - 2>();
    __syncthreads();  // This tile has arrived, and every warp is done with the previous one.
    load_tile(operands, shape, tiles, channels, tile + (STAGES - 1) * gridDim.z, spare);
    warp.multiply(shared_at<Element>(stage * stage_bytes));
    spare = stage, stage = stage + 1 == STAGES ? 0 : stage + 1;
  }
  __syncthreads();
  warp.store_diagonals();
  __syncthreads();
  write_weights<strips>(operands, partials, [&](int weight, float sum) {
    return sum == sum ? sum : simt_dot(operands.a, operands.b, shape, tiles, channels, weight);
  });
}

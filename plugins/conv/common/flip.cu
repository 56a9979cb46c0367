// Flips and transposes weights, so that a data gradient at stride 1 becomes a forward pass.
//
// Weights [out, tap, in] become [in, last tap - tap, out]. A block transposes one tap of a square
// of channels through shared memory.
//
//   SIDE  the side of that square, and the block's width in threads
//   ROWS  the block's height in threads
#include "channels.cuh"
#include "geometry.cuh"

extern "C" __global__ void __launch_bounds__(SIDE* ROWS)
    conv_flip(const Element* weight, Element* flipped) {
  __shared__ Element square[SIDE][SIDE + 1];  // the odd width spreads a column over the banks
  const int first_in = blockIdx.x * SIDE, first_out = blockIdx.y * SIDE, tap = blockIdx.z;

  await_previous_kernel();
#pragma unroll
  for (int offset = 0; offset < SIDE; offset += ROWS) {
    const int row = offset + threadIdx.y, out = first_out + row, in = first_in + threadIdx.x;
    if (out < out_channels && in < in_channels) {
      square[row][threadIdx.x] = weight[(Index(out) * taps + tap) * in_channels + in];
    }
  }
  __syncthreads();
#pragma unroll
  for (int offset = 0; offset < SIDE; offset += ROWS) {
    const int row = offset + threadIdx.y, in = first_in + row, out = first_out + threadIdx.x;
    if (out < out_channels && in < in_channels) {
      flipped[(Index(in) * taps + taps - 1 - tap) * out_channels + out] = square[threadIdx.x][row];
    }
  }
}

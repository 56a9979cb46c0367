// Turns weights [out, tap, in] into [in, last tap - tap, out], which makes a data gradient at
// stride 1 a forward pass. A block of SIDE by ROWS threads transposes a square of SIDE channels
// each way, for one tap.
#include "conv.cuh"

extern "C" __global__ void __launch_bounds__(SIDE* ROWS)
    conv_flip(const Element* weight, Element* flipped) {
  __shared__ Element square[SIDE][SIDE + 1];  // the odd width spreads a column over the banks
  const int first_in = blockIdx.x * SIDE, first_out = blockIdx.y * SIDE, tap = blockIdx.z;

  await_previous_kernel();
#pragma unroll
  for (int down = 0; down < SIDE; down += ROWS) {
    const int row = down + threadIdx.y, out = first_out + row, in = first_in + threadIdx.x;
    if (out < out_channels && in < in_channels) {
      square[row][threadIdx.x] = weight[(Index(out) * taps + tap) * in_channels + in];
    }
  }
  __syncthreads();
#pragma unroll
  for (int down = 0; down < SIDE; down += ROWS) {
    const int row = down + threadIdx.y, in = first_in + row, out = first_out + threadIdx.x;
    if (out < out_channels && in < in_channels) {
      flipped[(Index(in) * taps + taps - 1 - tap) * out_channels + out] = square[threadIdx.x][row];
    }
  }
}

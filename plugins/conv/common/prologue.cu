// The prologue as a pass of its own, which writes a dense copy of x. A thread takes one vector.
//
//   VECTOR, THREADS  the elements in one load, and the block's size
//   INDEX            a type that can count the elements in x
#include <autotune/overlap.cuh>

#include "prologue.cuh"

using Index = INDEX;

struct Sizes {
  Index vectors;
  Divisor row_vectors, pixels;  // of one pixel, and of one sample
  int pitch;
};

extern "C" __global__ void __launch_bounds__(THREADS)
    conv_prologue(const Element* x, const Factor* scale, const Factor* shift, Element* out,
                  Sizes sizes) {
  const Index vector = Index(blockIdx.x) * THREADS + threadIdx.x;
  Index pixel = vector;
  const int channel = take_coordinate(pixel, sizes.row_vectors) * VECTOR;
  if (GATED) scale += pixel / sizes.pixels * sizes.row_vectors.value * VECTOR;

  await_previous_kernel();
  if (vector >= sizes.vectors) return;
  const auto scales = load<VECTOR>(scale + channel);
  const auto shifts = GATED ? scales : load<VECTOR>(shift + channel);
  store(out + vector * VECTOR,
        prologue_of(load<VECTOR>(x + pixel * sizes.pitch + channel), scales, shifts));
}

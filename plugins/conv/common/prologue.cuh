// The prologue, which changes x before it is convolved. prologue.py supplies the macros.
//
//   GATED             whether x is only multiplied by a gate, which has a row for each sample
//   INPUT_ACTIVATION  otherwise, what follows each channel's scale and shift
#pragma once

#include <autotune/epilogue/elements.cuh>

using namespace autotune;
using Element = DTYPE;

#if GATED
using Factor = Element;
#else
using Factor = Wide<Element>;
#endif

template <int count>
__device__ __forceinline__ Vector<Element, count> prologue_of(const Vector<Element, count>& x,
                                                              const Vector<Factor, count>& scale,
                                                              const Vector<Factor, count>& shift) {
  using Real = Wide<Element>;
  auto values = convert<Real>(x);
#pragma unroll
  for (int i = 0; i < count; ++i) {
    values[i] = GATED ? values[i] * Real(scale[i]) : values[i] * Real(scale[i]) + Real(shift[i]);
  }
  return rounded<Element, ActivationKind::INPUT_ACTIVATION>(values);
}

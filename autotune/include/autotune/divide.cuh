// Division by a run-time size, so that a new size costs neither a compile nor a slow divide.
#pragma once

namespace autotune {

// Filled in by `autotune.Divisor(value)`.
struct Divisor {
  unsigned value, multiplier, shift;
};

// The quotient is exact for dividends below 2^31.
__device__ __forceinline__ unsigned operator/(unsigned dividend, const Divisor& by) {
  return (__umulhi(dividend, by.multiplier) + dividend) >> by.shift;
}

__device__ __forceinline__ unsigned long long operator/(unsigned long long dividend,
                                                        const Divisor& by) {
  return dividend / by.value;
}

// Splits the fastest-moving coordinate off a flat index, and leaves the rest in `index`.
template <class Index>
__device__ __forceinline__ int take_coordinate(Index& index, const Divisor& extent) {
  const Index rest = index / extent;
  const int coordinate = index - rest * extent.value;
  index = rest;
  return coordinate;
}

__host__ __device__ constexpr int ceil_div(int dividend, int divisor) {
  return (dividend + divisor - 1) / divisor;
}

}  // namespace autotune

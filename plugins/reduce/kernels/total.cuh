// The accumulator of a sum, a maximum or a minimum.
//
// SUM        whether it adds
// LARGEST    else whether it keeps the largest value or the smallest
// NAN_WINS   whether a NaN beats every number, or loses to it
// INDICES    whether it keeps the winner's position too
#pragma once

#include "pass.cuh"

__device__ __forceinline__ bool beats(Real a, Real b) {
  if (NAN_WINS) return !(LARGEST ? a <= b : a >= b) && b == b;
  return !(LARGEST ? a <= b : a >= b) && a == a;
}

struct Sum {
  Real value;

  __device__ static Sum empty() { return {0}; }
  __device__ int position() const { return 0; }
  __device__ void add(Real x, int) { value += x; }
  __device__ Sum operator+(Sum other) const { return {value + other.value}; }
};

__device__ __forceinline__ Real worst() {
  return NAN_WINS ? (LARGEST ? -infinity() : infinity()) : __uint_as_float(0x7fffffff);
}

__device__ __forceinline__ double better(double a, double b) { return beats(a, b) ? a : b; }

__device__ __forceinline__ float better(float a, float b) {
  if (!NAN_WINS) return LARGEST ? fmaxf(a, b) : fminf(a, b);
#if __CUDA_ARCH__ >= 800
  if (LARGEST) asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  if (!LARGEST) asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return beats(a, b) ? a : b;
#endif
}

struct Extreme {
  Real value;

  __device__ static Extreme empty() { return {worst()}; }
  __device__ int position() const { return 0; }
  __device__ void add(Real x, int) { value = better(x, value); }
  __device__ Extreme operator+(Extreme other) const { return {better(other.value, value)}; }
};

struct PlacedExtreme {
  Real value;
  int at;

  // If nothing beats this, then all the elements equal it, and the first is the answer.
  __device__ static PlacedExtreme empty() { return {worst(), 0}; }
  __device__ int position() const { return at; }

  // Positions must come in rising order.
  __device__ void add(Real x, int position) {
    if (beats(x, value)) value = x, at = position;
  }

  __device__ PlacedExtreme operator+(PlacedExtreme other) const {
    const bool wins = other.at < at ? !beats(value, other.value) : beats(other.value, value);
    return wins ? other : *this;
  }
};

#if SUM
using Total = Sum;
#elif INDICES
using Total = PlacedExtreme;
#else
using Total = Extreme;
#endif

template <int width>
__device__ __forceinline__ void write(const Chunk<width>& chunk, const Total (&totals)[width]) {
  Vector<Output, width> values;
  Vector<int, width> indices;
#pragma unroll
  for (int column = 0; column < width; ++column) {
    values[column] = Output(totals[column].value);
    if (INDICES) indices[column] = chunk.index(totals[column].position(), column);
  }
  store(chunk.pass.values + chunk.output, values);
  if (INDICES) store(chunk.pass.indices + chunk.output, indices);
}

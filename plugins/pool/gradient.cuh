// One output's gradient, and the share of it that an input receives.
#pragma once

#include "pool.cuh"

struct Gradient {
  Reals amount;
  Positions winner;

  __device__ void read(const Shape& shape, const Site& site, Point output, const Element* grad,
                       const int* indices) {
    const Index offset = site.output_offset(shape, output);
    amount = convert<Real>(load<VECTOR>(grad + offset));
    if (MAX) winner = load<VECTOR>(indices + offset);
  }

  // Leaves an average's share for each tap. Division branches, so later loads would wait for it.
  __device__ void share_out(const Shape& shape, Point output) {
    if (MAX) return;
    const Real share = 1 / average_divisor(shape, output);
#pragma unroll
    for (int c = 0; c < VECTOR; ++c) amount[c] *= share;
  }

  // Adds what the input at `position`, which is one of this output's taps, receives.
  __device__ void pay(Reals& total, int position, bool exists = true) const {
#pragma unroll
    for (int c = 0; c < VECTOR; ++c) {
      if (exists & (!MAX || winner[c] == position)) total[c] += amount[c];
    }
  }
};

#pragma once

#define TAPS 3

struct Edge {
  float value;
  int mode;
};

__device__ inline float magnitude(float x) { return std::fabs(x); }
__device__ inline float larger(float x) { return fmaxf(x, -x); }

#include <cmath>
#include <cstdint>

#include "taps.cuh"

__constant__ float weights[TAPS];

__device__ float unused(float x) { return x; }

__global__ void blur(const float* x, float* y, const float* bias, Edge edge, std::int32_t n) {
  const int i = blockIdx.x * THREADS + threadIdx.x;
  if (i >= n) return;
  float sum = bias ? bias[i] : 0;
  for (int tap = 0; tap < TAPS; ++tap)
    sum += weights[tap] * (i + tap < n ? x[i + tap] : edge.value);
  y[i] = FINISH(sum) * GAIN;
}

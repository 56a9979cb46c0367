// y = 2x, by a grid-stride loop over a flat array, done wrongly on request.
// `fault` is a run-time argument, so that one binary serves most tests. FLAW spoils the compile.

enum Fault {
  SOUND,
  SKIPS,
  YIELDS_NAN,
  ONE_WRONG,
  OVERRUNS,
  UNDERRUNS,
  WRITES_INPUT,
  TRUSTS_WORKSPACE,
  ILLEGAL_ADDRESS,
  ENDLESS,
};

#define BAD_SYNTAX 1
#define ENDLESS_COMPILE 2
#define STATIC_SHARED 3

#if FLAW == BAD_SYNTAX
int missing = not_declared_anywhere;
#elif FLAW == ENDLESS_COMPILE
#include "endless.cuh"
#endif

__device__ void spin(const volatile float* x) {
#ifdef __CUDACC_RTC__
  // Should the test fail to kill it, the GPU is free again in about half a minute.
  const long long start = clock64();
  while (*x < 1e30f && clock64() - start < 60000000000LL) {
  }
#else
  while (*x < 1e30f) {
  }
#endif
}

__global__ void twice(float* x, float* y, float* scratch, float* nowhere, long long size,
                      int fault) {
  const long long first = blockIdx.x * blockDim.x + threadIdx.x;
  for (long long i = first; i < size; i += gridDim.x * blockDim.x) {
    if (fault == SKIPS && i >= size - 3) continue;
    float value = 2 * x[i];
    if (fault == YIELDS_NAN && i >= 5) value = __int_as_float(0x7fc00000);
    if (fault == ONE_WRONG && i == 765432) value += 0.01f;
    if (fault == TRUSTS_WORKSPACE) value += scratch[i];
    if (fault == WRITES_INPUT && i == 8) x[i] = 0;
    scratch[i] = 0;
    y[i] = value;
  }
#if FLAW == STATIC_SHARED
  __shared__ volatile float tile[1 << 18];
  tile[(size + first) % (1 << 18)] = 0;
#endif
  if (first) return;
  if (fault == OVERRUNS) y[size] = 0;
  if (fault == UNDERRUNS) y[-1] = 0;
  if (fault == ILLEGAL_ADDRESS) *nowhere = 0;
  if (fault == ENDLESS) spin(x);
}

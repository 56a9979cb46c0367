// Compares a buffer with its reference, element by element, where the buffer lies.
//
// ACTUAL and EXPECTED are the two element types. With INTEGERS, only the absolute bound holds, and
// no error is measured. Threads take CHUNK consecutive elements at a time, and each block adds its
// findings to one `Verdict`. A complex element has two PARTS, which must both agree. `bounds` is
// null, or has an absolute bound for each part.
#include <autotune/numeric.cuh>
#if FP8
#include <cuda_fp8.h>
#endif

using Count = unsigned long long;

struct Verdict {
  Count first_bad, bad, digest;
  double error_squares, reference_squares;
};

__device__ __forceinline__ bool agree(double actual, double expected, double relative,
                                      double absolute) {
  if (actual == expected || (actual != actual && expected != expected)) return true;
  return fabs(expected) < autotune::infinity() &&
         fabs(actual - expected) <= relative * fabs(expected) + absolute;
}

// The digest is a sum over the elements, so the order of visiting them does not matter.
__device__ __forceinline__ Count mix(const ACTUAL& value, Count index) {
  Count bits = 0;
  memcpy(&bits, &value, sizeof value);
  const Count product = (bits + (index + 1) * 0x9e3779b97f4a7c15) * 0xd6e8feb86659fd93;
  return product ^ product >> 29;
}

__device__ __forceinline__ void add(Verdict& total, const Verdict& part) {
  if (part.bad) atomicMin(&total.first_bad, part.first_bad);
  if (part.bad) atomicAdd(&total.bad, part.bad);
  if (part.digest) atomicAdd(&total.digest, part.digest);
  if (part.error_squares) atomicAdd(&total.error_squares, part.error_squares);
  if (part.reference_squares) atomicAdd(&total.reference_squares, part.reference_squares);
}

extern "C" __global__ void compare(const ACTUAL* actual, const EXPECTED* expected, Count count,
                                   double relative, double absolute, const EXPECTED* bounds,
                                   Verdict* verdict) {
  __shared__ Verdict block;
  Verdict mine = {~0ull};
  if (threadIdx.x == 0) block = mine;
  __syncthreads();

  const Count first = (Count(blockIdx.x) * blockDim.x + threadIdx.x) * CHUNK;
  const Count step = Count(gridDim.x) * blockDim.x * CHUNK;
  for (Count start = first; start < count; start += step) {
    const Count end = start + CHUNK < count ? start + CHUNK : count;
    for (Count i = start; i < end; ++i) {
      bool good = true;
      for (Count part = i * PARTS; part < (i + 1) * PARTS; ++part) {
        mine.digest += mix(actual[part], part);
#if INTEGERS
        const Count got = actual[part], wanted = expected[part];  // Doubles would round large ones.
        good = (actual[part] > expected[part] ? got - wanted : wanted - got) <= absolute;
#else
        const double got = autotune::Wide<ACTUAL>(actual[part]);
        const double wanted = autotune::Wide<EXPECTED>(expected[part]);
        if (bounds) absolute = autotune::Wide<EXPECTED>(bounds[part]);
        good &= agree(got, wanted, relative, absolute);
        if (good && fabs(wanted) < autotune::infinity()) {
          mine.error_squares += (got - wanted) * (got - wanted);
          mine.reference_squares += wanted * wanted;
        }
#endif
      }
      if (!good && mine.bad++ == 0) mine.first_bad = i;
    }
  }

  add(block, mine);
  __syncthreads();
  if (threadIdx.x == 0) add(*verdict, block);
}

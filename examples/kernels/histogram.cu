// Adds to `counts` how often each of the 256 values occurs among n bytes.
//
// A block of BLOCK_X threads counts in shared memory, and then adds its totals to global memory.
//   BLOCKS  blocks for each multiprocessor, which stride over the bytes together
//   BYTES   bytes in one load
//   LOADS   loads that a thread issues before it counts any of them
//   COPIES  copies of each bin, so that neighbouring threads seldom add to the same word
constexpr int BINS = 256;

struct alignas(BYTES) Bytes {
  unsigned char at[BYTES];
};

__global__ void __launch_bounds__(BLOCK_X)
    histogram(const unsigned char* bytes, unsigned* counts, int n) {
  __shared__ unsigned bins[BINS][COPIES];
  for (int i = threadIdx.x; i < BINS * COPIES; i += BLOCK_X) bins[i / COPIES][i % COPIES] = 0;
  __syncthreads();

  auto count = [&](unsigned char value) { atomicAdd(&bins[value][threadIdx.x % COPIES], 1u); };
  const unsigned thread = blockIdx.x * BLOCK_X + threadIdx.x, threads = gridDim.x * BLOCK_X;
  const unsigned whole_loads = n / BYTES;
  for (unsigned first = thread; first < whole_loads; first += threads * LOADS) {
    Bytes loaded[LOADS];
#pragma unroll
    for (int load = 0; load < LOADS; ++load) {
      const unsigned i = first + load * threads;
      if (i < whole_loads) loaded[load] = reinterpret_cast<const Bytes*>(bytes)[i];
    }
#pragma unroll
    for (int load = 0; load < LOADS; ++load) {
      if (first + load * threads >= whole_loads) break;
#pragma unroll
      for (int byte = 0; byte < BYTES; ++byte) count(loaded[load].at[byte]);
    }
  }
  if (thread < n % BYTES) count(bytes[whole_loads * BYTES + thread]);
  __syncthreads();

  for (int bin = threadIdx.x; bin < BINS; bin += BLOCK_X) {
    unsigned total = 0;
    for (int copy = 0; copy < COPIES; ++copy) total += bins[bin][(bin + copy) % COPIES];
    if (total) atomicAdd(&counts[bin], total);
  }
}

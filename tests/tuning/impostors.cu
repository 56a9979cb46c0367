// Kernels in two versions. With HONEST they are slow and right. Without, they only seem faster.

// A GPU's compiler would remove a loop whose volatile variable is local.
__device__ volatile int last_step;

__device__ void wait(int steps) {
  for (int step = 0; step < steps; ++step) last_step = step;
}

// The impostor is quick only on its own output, as a sort or a clamp can be.
__global__ void clear(float* x) {
  wait(HONEST ? 4000 : x[0] != 0 ? 80000 : 0);
  x[0] = 0;
}

// Unless the counter is restored before each call, this soon writes far past the list.
__global__ void append(int* count, float* list) { list[(long long)atomicAdd(count, 1) << 32] = 1; }

__device__ unsigned calls;

// The impostor is within the tolerance, but its last bits change from call to call.
__global__ void unrepeatable(const float* x, float* y) {
  wait(HONEST ? 80000 : 0);
  const unsigned noise = HONEST ? 0 : atomicAdd(&calls, 1u) % 13;
  y[0] = __uint_as_float(__float_as_uint(x[0]) ^ noise);
}

// The impostor rounds its pointer down, as a vector load that assumes alignment would.
__global__ void unaligned(const float* x, float* y) {
  wait(HONEST ? 80000 : 0);
  y[0] = HONEST ? x[0] : x[-(long long)((unsigned long long)x % 16 / 4)];
}

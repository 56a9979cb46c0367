// y = 2x, in one block of 64 threads. BUG names the mistake to make.
enum Bug {
  none,
  wrong_value,
  unwritten,
  overrun,
  modified_input,
  ignores_alignment,
  last_bit_varies,
  last_bit_differs,
  missing_barrier,
  shared_overrun,
  shared_unwritten,
  stray_read,
  endless,
};

extern "C" __global__ void twice(float* x, float* y, int n) {
  __shared__ float staged[64];
  const int i = threadIdx.x;
  if (i < n && !(BUG == shared_unwritten && i == 5)) staged[i] = x[i];
  if (BUG == shared_overrun && i == 0) staged[n + 64] = 0;
  if (BUG != missing_barrier) __syncthreads();
  if (i >= n) return;

  // Each thread depends on the first, so a missing barrier shows in only one order of threads.
  float value = staged[0] == x[0] ? 2 * staged[i] : 0;
  if (BUG == wrong_value && n == 7 && i == 6) value += 1;
  if (BUG == ignores_alignment && i == 0) {
    const float4 four = *reinterpret_cast<float4*>(x);
    value = 2 * four.x + 0 * (four.y + four.z + four.w);
  }
  if (BUG == stray_read) value += 0 * int(0 < static_cast<volatile float*>(x)[i + 8]);
  if (BUG == last_bit_differs) value = __uint_as_float(__float_as_uint(value) ^ 1);
  if (BUG == last_bit_varies) {
    static unsigned launches;
    if (i == 0) value = __uint_as_float(__float_as_uint(value) ^ (launches++ & 1));
  }
  while (BUG == endless && *static_cast<volatile float*>(x) == value / 2) continue;

  if (!(BUG == unwritten && i == 3)) y[i] = value;
  if (BUG == overrun && i == 0) y[n] = 0;
  if (BUG == modified_input && i == 2) x[2] = 0;
}

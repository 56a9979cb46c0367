// Resampling to a smaller array, through shared memory. strip.cuh has the layout, and the pass
// across.
//
// The pass down loads each source row once, LOADS at a time, and adds it to the few rows that it is
// under. A thread keeps SUMS of those in registers, and stages the oldest when no more can reach
// it. So the height's table is the transposed one: it lists the destination rows of each source
// row.
#include "strip.cuh"

// One source row's part in the tile's rows from `first` on. Row r has the sum r % SUMS.
struct alignas(16) Shares {
  Real weights[SUMS];
  int first;
  unsigned used;  // A bit for each sum. A zero weight would turn an infinity into NaN.
};

__device__ __forceinline__ const Shares* share_rows(const Strip& strip, const Bands& bands) {
  Shares* shares = shared_at<Shares>(strip.all.shares_at);
  const Band& down = bands.along[0];
  const int count = strip.source_rows.count();
  for (int number = threadIdx.x; number < count + LOADS; number += blockDim.x) {
    const int row = strip.source_rows.first + min(number, count - 1);
    const Span span = bands.spans()[down.first_span + row];
    Shares mine = {{}, max(span.first - strip.top, 0), 0};
#pragma unroll
    for (int s = 0; s < SUMS; ++s) {
      const int sum_row = mine.first + unsigned(s + SUMS - mine.first % SUMS) % SUMS;
      const int tap = strip.top + sum_row - span.first;
      if (number < count && tap < span.count()) {
        mine.weights[s] = bands.weights[down.offset<Index>(row, tap)];
        mine.used |= 1 << s;
      }
    }
    shares[number] = mine;
  }
  __syncthreads();
  return shares;
}

extern "C" __global__ void __launch_bounds__(COLUMNS / VECTOR, 1)
    resize_staged(const Source* source, Destination* destination, Strips strips, Bands bands) {
  const Strip strip(strips, source);
  strip.start(bands);
  const int end = strip.source_rows.end;
  int next = strip.source_rows.first;
  Pixels pixels[LOADS];
  const auto fetch = [&] {
#pragma unroll
    for (int i = 0; i < LOADS; ++i) strip.fetch(pixels[i], min(next + i, end - 1));
    if (!strips.ahead) return;
#pragma unroll
    for (int i = 0; i < LOADS; ++i) strip.prefetch(next + strips.ahead + i);
  };
  fetch();
  const Shares* shares = share_rows(strip, bands);

  Line sums[SUMS] = {};
  int oldest = 0;
  unsigned turn = 1;  // The oldest's bit. With its number, the compiler would index local memory.
  const auto retire = [&] {
#pragma unroll
    for (int s = 0; s < SUMS; ++s) {
      if (turn >> s & 1) strip.stage(oldest, sums[s]), sums[s] = {};
    }
    ++oldest;
    turn = turn >> (SUMS - 1) | (turn << 1 & ((1 << SUMS) - 1));
  };
#pragma unroll 1
  for (int written = 0; written < strip.rows; written += BATCH) {
#pragma unroll 1
    while (oldest < written + BATCH && next < end) {
#pragma unroll
      for (int i = 0; i < LOADS; ++i) {
        const Shares row = *shares++;
#pragma unroll 1
        while (oldest < row.first) retire();
#pragma unroll
        for (int v = 0; v < VECTOR; ++v) {
          const Real value = widened(pixels[i][v / GROUP], v % GROUP);
#pragma unroll
          for (int s = 0; s < SUMS; ++s) {
            if (row.used >> s & 1) sums[s][v] += row.weights[s] * value;
          }
        }
      }
      next += LOADS;
      if (next < end) fetch();
    }
#pragma unroll 1
    while (oldest < written + BATCH) retire();
    strip.finish(destination, written);
  }
}

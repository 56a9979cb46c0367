// Resampling with each input row filtered across only once. A thread keeps the last few in
// registers as it goes down its tile. tile.cuh has the layout.
//
// It loads the next row while it writes, and asks the L2 for the one that is a few rows further on.
#include "taps.cuh"

constexpr int ahead = 4;

extern "C" __global__ void __launch_bounds__(256, 1)
    interpolate_rolling(const Source* x, Destination* y, Shape shape, Bands bands) {
  prefetch_head(x, shape.head);
  const Tile tile(shape);
  if (TABLES) await_previous_kernel();
  const Taps<high>* row_taps = share_row_taps(tile, bands);
  const Across across(tile, x, bands);
  y = tile.first_row(y);
  int next = row_taps[0].first;
  const int last = row_taps[tile.rows - 1].first + high - 1;

  if (!TABLES) await_previous_kernel();
  if (!tile.active) return;
  Pixels pixels = across.fetch(next);
#pragma unroll
  for (int row = 1; row <= ahead; ++row) across.prefetch(min(next + row, last));
  Line window[high] = {};
#pragma unroll 1
  for (int row = 0; row < tile.rows; ++row, y += shape.row_pitch) {
    const Taps<high> taps = row_taps[row];
#pragma unroll 1
    for (; next < taps.first + high; ++next) {
#pragma unroll
      for (int t = 1; t < high; ++t) window[t - 1] = window[t];
      window[high - 1] = across.filtered(pixels);
      pixels = across.fetch(min(next + 1, last));
      across.prefetch(min(next + 1 + ahead, last));
    }
    tile.write(y, down(taps, window));
  }
}

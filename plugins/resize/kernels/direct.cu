// Resampling with all that an output needs loaded at once, and for several rows if that is
// little. It never reads a row that no output needs. tile.cuh has the layout.
#include "taps.cuh"

constexpr int loads = deep * high * wide * groups;
constexpr int batch = loads <= 4 ? 4 : loads <= 8 ? 2 : 1;

extern "C" __global__ void __launch_bounds__(256, 1)
    interpolate_direct(const Source* x, Destination* y, Shape shape, Bands bands) {
  prefetch_head(x, shape.head);
  const Tile tile(shape);
  if (TABLES) await_previous_kernel();
  const Taps<high>* row_taps = share_row_taps(tile, bands);
  const Across across(tile, x, bands);
  y = tile.first_row(y);

  if (!TABLES) await_previous_kernel();
  if (!tile.active) return;
#pragma unroll 1
  for (int first = 0; first < tile.rows; first += batch) {
    Pixels pixels[batch][high];
#pragma unroll
    for (int b = 0; b < batch; ++b) {
      const int top = row_taps[min(first + b, tile.rows - 1)].first;
#pragma unroll
      for (int t = 0; t < high; ++t) pixels[b][t] = across.fetch(top + t);
    }
#pragma unroll
    for (int b = 0; b < batch; ++b, y += shape.row_pitch) {
      Line lines[high];
#pragma unroll
      for (int t = 0; t < high; ++t) lines[t] = across.filtered(pixels[b][t]);
      const Line result = down(row_taps[min(first + b, tile.rows - 1)], lines);
      if (b == 0 || first + b < tile.rows) tile.write(y, result);
    }
  }
}

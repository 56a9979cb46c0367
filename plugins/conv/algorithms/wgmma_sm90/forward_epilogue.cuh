// The epilogue of forward.cu: where a tile's results go, and how false NaNs among them are mended.
#pragma once

#include <autotune/gemm/tile_writer.cuh>

#include "../../common/geometry.cuh"
#include "forward_loaders.cuh"

// A tile of the result, as a matrix of pixels by channels.
struct ResultTile {
  using Index = ::Index;

  const Shape& shape;
  const Tiling& tiling;
  const Tile& tile;
  const TensorMap& map;

  __device__ __forceinline__ int first_column() const { return tile.columns.first; }
  __device__ __forceinline__ int columns() const { return tile.columns.count; }
  __device__ __forceinline__ int pitch() const { return tiling.channels.results; }

  __device__ __forceinline__ bool locate_row(int row, Index& pixel) const {
    Pixel step = tile.pixel(tiling, row);
    const bool in_batch = unsigned(step.number) < tiling.pixels;
    pixel = step.number;
    if (!HALO && !BOXES && PHASE_COUNT == 1) return in_batch;
#pragma unroll
    for (int axis = 0; axis < axes; ++axis) {
      step.at[axis] = step.at[axis] * footprint(axis).phases + tile.remainder[axis];
    }
    return locate(result_size(shape), step.image, step.at, pixel) & in_batch;
  }

  __device__ __forceinline__ void store(unsigned shared, int row, int column) const {
    const Pixel first = tile.pixel(tiling, row);
    column += first_column();
    BOXES ? tma_store(map, shared, MapPlace(first.image, first.at, column).at)
          : tma_store(map, shared, {column, first.number});
  }

  __device__ __forceinline__ float simt_dot(const Operands& operands, const Pixel& at,
                                            int result) const {
    const int sources = DIAGONAL ? DIAGONAL : tiling.channels.slab_sources;
    const int results = DIAGONAL ? DIAGONAL : tiling.channels.slab_results;
    const int first = result / results * sources;
    float sum = 0;
#pragma unroll 1
    for (KTile k; k.channel == 0 && tile.tap_count() > 0; k.advance(tile)) {
      Index pixel;
      if (!locate(source_size(shape), at.image, at.source(tile.offsets(k.tap)), pixel)) continue;
      const Element* source = operands.a + pixel * shape.a_pitch + first;
      const int tap = tile.tap_index(k.tap);
      float tap_sum = 0;
#pragma unroll 1
      for (int i = 0; i < sources; ++i) {
        const Index weight = is_data_gradient
                                 ? (Index(first + i) * taps + tap) * results + result % results
                                 : (Index(result) * taps + tap) * sources + i;
        tap_sum += float(source[i]) * float(operands.b[weight]);
        if (overhangs && tap_sum != tap_sum) return tap_sum;  // A true NaN stays one.
      }
      sum += tap_sum;
    }
    return sum;
  }

  // Writes all of the thread's vectors again, from plain multiply-adds.
  __device__ __forceinline__ void recompute(const Acc& acc, const Operands& operands) const {
    using Place = gemm::TilePlace<Acc, ResultTile>;
#pragma unroll 1
    for (int item = 0; item < M64_TILES * TILE_N / 2; ++item) {
      const int row = item / (TILE_N / 4);
      const int column = item % (TILE_N / 4) / Acc::vector * Acc::quad_columns;
      // Each thread mends what it wrote.
      const int i = item % Acc::vector;
      const int in_quad = RAGGED ? Acc::column_of(i) : Acc::vector_column() + i;
      Index pixel;
      int channel;
      if (!locate_row(acc.tile_row(row), pixel) || !SplitK::owns<Acc>(row, column) ||
          !Place::locate_column(*this, column + in_quad, channel))
        continue;
      const float sum = simt_dot(operands, tile.pixel(tiling, acc.tile_row(row)), channel);
      write_output<1>(operands, {sum}, {channel, pixel * pitch() + channel});
    }
  }
};

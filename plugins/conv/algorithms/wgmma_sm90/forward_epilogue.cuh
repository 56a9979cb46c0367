// The epilogue of forward.cu: a consumer thread writes its accumulators straight from registers.
//
// A thread has 2 * M_BLOCKS rows of the tile. In each it writes one vector of `out_vector` channels
// in every `quad_channels` columns. Unless B is permuted, the thread's accumulators are pairs that
// lie 8 columns apart, and a quad of lanes trades 16-bit pairs to make whole vectors of them.
#pragma once

#include <autotune/cluster.cuh>

#include "../../common/epilogue.cuh"
#include "forward_mainloop.cuh"

using Results = Vector<Element, out_vector>;

// The accumulators of a thread that belong to consecutive channels.
constexpr int run_length = b_is_permuted ? out_vector : 2;

// Converts between the layout of the accumulators and that of memory, in either direction: a
// transpose of 4 by 4 words over a quad, in two exchanges.
__device__ __forceinline__ Results traded_in_quad(Results results) {
  if constexpr (run_length < out_vector) {
    unsigned words[4];
    memcpy(words, &results, sizeof(results));
#pragma unroll
    for (int bit = 1; bit <= 2; ++bit) {
      const bool upper = lane_index() & bit;
#pragma unroll
      for (int pair = 0; pair < 2; ++pair) {
        unsigned &low = words[pair * (3 - bit)], &high = words[pair * (3 - bit) + bit];
        const unsigned received = __shfl_xor_sync(~0u, upper ? low : high, bit);
        low = upper ? received : low, high = upper ? high : received;
      }
    }
    memcpy(&results, words, sizeof(results));
  }
  return results;
}

struct Consumer : Mainloop {
  Results held_residual[2 * M_BLOCKS][TILE_N / quad_channels];

  __device__ __forceinline__ AffineTable<TILE_N> affine() const {
    return {operands, columns.first, columns.first + columns.count};
  }

  __device__ __forceinline__ Pixel pixel_of(const Tile& tile, int row) const {
    return {tiling, tile.first_pixel + first_row + row / 2 * 64 + warp_row + row % 2 * 8 +
                        lane_index() / 4};
  }

  // Finds the result pixel of one of the thread's rows. Returns false for a row that has none.
  __device__ __forceinline__ bool locate_pixel(const Tile& tile, int row, Index& pixel) const {
    const Pixel at = pixel_of(tile, row);
    const bool in_batch = unsigned(at.number) < tiling.pixels;
    pixel = at.number;
    if (!HALO && PHASE_COUNT == 1) return in_batch;
    return locate_result(shape, at.image, at.y * footprint(0).phases + tile.remainder_y,
                         at.x * footprint(1).phases + tile.remainder_x, pixel) &
           in_batch;
  }

  // Finds the channel of a column of the tile. One past the group's end gets the tile's first
  // channel, and false is returned.
  __device__ __forceinline__ bool locate_channel(int column, int& channel) const {
    const bool exists = column < columns.count;
    channel = columns.first + (exists ? column : 0);
    return exists;
  }

  // Among a quad's columns, that of the thread's vector, and that of its i-th accumulator.
  static __device__ __forceinline__ int vector_column() { return lane_index() % 4 * out_vector; }
  static __device__ __forceinline__ int accumulator_column(int i) {
    return i / run_length * 8 + lane_index() % 4 * run_length + i % run_length;
  }

  __device__ __forceinline__ float& at(int row, int column, int i) {
    return acc[row / 2][column / 2 + i / 2 * 4 + row % 2 * 2 + i % 2];
  }

  // The residual under the thread's accumulators. A row or a vector that does not exist reads one
  // that does.
  __device__ __forceinline__ Results load_residual(Index pixel, bool exists, int column) const {
    int channel;
    locate_channel(column + vector_column(), channel);
    const Index offset = (exists ? pixel : 0) * tiling.channels.results + channel;
    return traded_in_quad(load<out_vector>(operands.residual + offset));
  }

  // Loads the residual, into the accumulators or into `held_residual`. Here, before the mainloop,
  // no store or branch separates those loads, so they overlap.
  __device__ __forceinline__ void begin_tile(const Tile& tile) {
    if (!sets_accumulators && !HOLD_RESIDUAL) return;
#pragma unroll
    for (int row = 0; row < 2 * M_BLOCKS; ++row) {
      Index pixel;
      const bool exists = locate_pixel(tile, row, pixel);
#pragma unroll
      for (int column = 0; column < TILE_N; column += quad_channels) {
        Results residual = {};
        if (HOLD_RESIDUAL || starts_as_residual && k_split_index() == 0) {
          residual = load_residual(pixel, exists, column);
        }
        if (HOLD_RESIDUAL) held_residual[row][column / quad_channels] = residual;
        if (!sets_accumulators) continue;
#pragma unroll
        for (int i = 0; i < out_vector; ++i) {
          at(row, column, i) = HOLD_RESIDUAL ? 0.f : float(residual[i]);
        }
      }
    }
    if (sets_accumulators && !TF32X3) fence_registers(acc);
  }

  // The blocks of a K-split take turns at a thread's vectors. Each reduces and writes its own.
  static __device__ __forceinline__ bool owns(int row, int column) {
    return (row * TILE_N + column) / quad_channels % K_SPLITS == k_split_index();
  }

  // Every block of the cluster stores its accumulators in its reduction buffer, a few to a place
  // and thread by thread. It then adds up the vectors that it owns from all of the buffers.
  __device__ __forceinline__ void reduce_k_splits() {
    constexpr int count = out_vector < 4 ? out_vector : 4, row_places = TILE_N / 4 / count;
    constexpr int places = 2 * M_BLOCKS * row_places;
    float* buffer = shared_pointer<float>(a_stage(tiling, tiling.a_stages)) +
                    (threadIdx.x / 32 * places * 32 + lane_index()) * count;
    const auto for_each_place = [&](auto visit) {
#pragma unroll
      for (int place = 0; place < places; ++place) {
        const int in_row = place % row_places * count;
        visit(buffer + place * 32 * count, place / row_places, in_row / out_vector * quad_channels,
              in_row % out_vector);
      }
    };
    for_each_place([&](float* place, int row, int column, int first) {
      Vector<float, count> partial;
#pragma unroll
      for (int i = 0; i < count; ++i) partial[i] = at(row, column, first + i);
      store(place, partial);
    });
    sync_cluster();
    for_each_place([&](float* place, int row, int column, int first) {
      if (!owns(row, column)) return;
      auto total = load<count>(in_block(0, place));
#pragma unroll
      for (int rank = 1; rank < K_SPLITS; ++rank) add_to(total, load<count>(in_block(rank, place)));
#pragma unroll
      for (int i = 0; i < count; ++i) at(row, column, first + i) = total[i];
    });
  }

  // The accumulators of one vector, after the bias and the batch norm.
  __device__ __forceinline__ Vector<float, out_vector> scaled(int row, int column) {
    Vector<float, out_vector> values;
#pragma unroll
    for (int first = 0; first < out_vector; first += run_length) {
      int channel;
      locate_channel(column + accumulator_column(first), channel);
      Vector<float, run_length> run;
#pragma unroll
      for (int i = 0; i < run_length; ++i) run[i] = at(row, column, first + i);
      affine().at<run_length>(channel).apply(run);
#pragma unroll
      for (int i = 0; i < run_length; ++i) values[first + i] = run[i];
    }
    return values;
  }

  __device__ __forceinline__ void epilogue(const Tile& tile) {
    constexpr bool trades = run_length < out_vector;  // all lanes must then take each step
    float checksum = 0;  // Any infinity or NaN among the sums makes this one too.
#pragma unroll
    for (int row = 0; row < 2 * M_BLOCKS; ++row) {
      Index pixel;
      const bool exists = locate_pixel(tile, row, pixel);
      if (!exists && !trades) continue;
      Element* out =
          operands.out + Index(pixel * tiling.channels.results + columns.first + vector_column());
#pragma unroll
      for (int column = 0; column < TILE_N; column += quad_channels) {
        if (!owns(row, column)) continue;
#pragma unroll
        for (int i = 0; i < out_vector; ++i) checksum += at(row, column, i);
        auto values = scaled(row, column);
        if (RESIDUAL && !starts_as_residual) {
          add_to(values, convert<float>(HOLD_RESIDUAL ? held_residual[row][column / quad_channels]
                                                      : load_residual(pixel, exists, column)));
        }
        const Results results = traded_in_quad(activate_and_round(values, operands.negative_slope));
        if (exists & column < columns.count - vector_column()) store(out + column, results);
      }
    }
    if (MIXES_GROUPS || (overhangs && !TF32X3)) {
      if (__any_sync(~0u, checksum != checksum)) recompute(tile);
    } else if (needs_recompute(checksum)) {
      recompute(tile);
    }
  }

  __device__ __forceinline__ float simt_dot(const Tile& tile, const Pixel& at, int result) const {
    const int sources = DIAGONAL ? DIAGONAL : tiling.channels.slab_sources;
    const int results = DIAGONAL ? DIAGONAL : tiling.channels.slab_results;
    const int first = result / results * sources, *size = source_size(shape);
    float sum = 0;
#pragma unroll 1
    for (KTile k; k.channel == 0 && tile.tap_count() > 0; k.advance(tile)) {
      const int y = at.top() + tile.y.offset(k.i), x = at.left() + tile.x.offset(k.j);
      if (!within(y, size[0]) || !within(x, size[1])) continue;
      const Index pixel = (Index(at.image) * size[0] + y) * size[1] + x;
      const Element* source = operands.a + pixel * tiling.channels.sources + first;
      const int tap = tile.tap_index(k.i, k.j);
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
  __device__ __forceinline__ void recompute(const Tile& tile) const {
#pragma unroll 1
    for (int item = 0; item < M_BLOCKS * TILE_N / 2; ++item) {
      const int row = item / (TILE_N / 4);
      const int column = item % (TILE_N / 4) / out_vector * quad_channels;
      Index pixel;
      int channel;
      if (!locate_pixel(tile, row, pixel) || !owns(row, column) ||
          !locate_channel(column + vector_column() + item % out_vector, channel))
        continue;
      const float sum = simt_dot(tile, pixel_of(tile, row), channel);
      Epilogue<1>(operands, channel).write(pixel * tiling.channels.results + channel, {sum});
    }
  }
};

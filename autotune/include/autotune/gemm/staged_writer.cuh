// Runs an epilogue on a consumer's accumulators, and has the TMA store one of its outputs.
//
// Each warp puts a box of its 16 rows into shared memory, and sends it off. It does not wait for
// global memory, nor for other warps. The output is the one that `Store(Staged<Stored>{})` writes,
// and all other reads and writes are those of tile_writer.cuh. Its `Output` also needs:
//   store(shared, row, column)   calls `tma_store` for the box at that row and column of the tile
// The map has a box of `box_columns` by 16 rows, and a swizzle of `box_row_bytes`.
#pragma once

#include <autotune/epilogue/elements.cuh>
#include <autotune/gemm/pipeline.cuh>
#include <autotune/gemm/tile_writer.cuh>
#include <autotune/wgmma.cuh>

namespace autotune::gemm {

// The order in which a `StagedWriter` takes a thread's vectors: box by box, down the tile first.
// Both rows of a column then come together, and can share what a column step loads.
template <class Acc, class Stored>
struct BoxOrder {
  static constexpr int box_row_bytes = Acc::columns * sizeof(Stored) % 128 == 0 ? 128 : 64;
  static constexpr int box_columns = box_row_bytes / sizeof(Stored);
  static constexpr int box_vectors = 2 * box_columns / Acc::quad_columns;
  static constexpr int vectors = Acc::rows * Acc::columns / Acc::quad_columns;
  static_assert(Acc::columns % box_columns == 0, "a row must be whole boxes");

  static __device__ constexpr int row(int i) {
    return i / box_vectors % (Acc::rows / 2) * 2 + i % 2;
  }
  static __device__ constexpr int column(int i) {
    return i / box_vectors / (Acc::rows / 2) * box_columns +
           i % box_vectors / 2 * Acc::quad_columns;
  }
  static __device__ constexpr int index(int row, int column) {
    return (column / box_columns * (Acc::rows / 2) + row / 2) * box_vectors +
           column % box_columns / Acc::quad_columns * 2 + row % 2;
  }
};

template <class Acc, class Output, class Stored>
struct StagedPlace : TilePlace<Acc, Output> {
  Vector<Stored, Acc::vector>& staged;

  using TilePlace<Acc, Output>::write;

  __device__ __forceinline__ void write(Staged<Stored>,
                                        const Vector<Stored, Acc::vector>& values) const {
    staged = values;
  }
};

// One lasts for all of a block's work. Each warp takes turns with its `buffers` boxes.
template <class Acc, class Stored, int buffers>
struct StagedWriter : BoxOrder<Acc, Stored> {
  using Order = BoxOrder<Acc, Stored>;
  static constexpr int box_bytes = 16 * Order::box_row_bytes, warp_bytes = buffers * box_bytes;

  // `base` is aligned to 1024 bytes, and has `warp_bytes` for each consumer warp.
  __device__ __forceinline__ explicit StagedWriter(unsigned base)
      : warp(warp_index()), first_buffer(base + warp * warp_bytes) {}

  // Returns the sum of the accumulators, as `write_tile` does.
  template <class Output, class... Steps>
  __device__ __forceinline__ float write_tile(Acc& acc, const Output& output,
                                              const Epilogue<Steps...>& epilogue) {
    float checksum = 0;
#pragma unroll
    for (int first = 0; first < Order::vectors; first += Order::box_vectors) {
      Vector<Stored, Acc::vector> box[Order::box_vectors];
#pragma unroll
      for (int i = 0; i < Order::box_vectors; ++i) {
        const int row = Order::row(first + i), column = Order::column(first + i);
        Vector<float, Acc::vector> values;
#pragma unroll
        for (int j = 0; j < Acc::vector; ++j) checksum += values[j] = acc.at(row, column, j);
        epilogue(values, StagedPlace<Acc, Output, Stored>{
                             place_of<Acc>(output, acc.tile_row(row), row, column), box[i]});
      }
      send(box, output, acc.first_row + Order::row(first) / 2 * 64 + warp % 4 * 16,
           Order::column(first));
    }
    return checksum;
  }

  // Call this before the block ends, so that its shared memory outlives the TMA's reads.
  __device__ __forceinline__ void finish() const {
    if (lane_index() == 0) tma_store_wait();
  }

 private:
  const unsigned warp, first_buffer;
  unsigned buffer = 0;

  template <class Output>
  __device__ __forceinline__ void send(const Vector<Stored, Acc::vector> (&box)[Order::box_vectors],
                                       const Output& output, int row, int column) {
    const unsigned address = first_buffer + buffer * box_bytes;
    if (++buffer == buffers) buffer = 0;
    if (lane_index() == 0) tma_store_wait<buffers - 1>();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < Order::box_vectors; ++i) {
      stage(box[i], address + i % 2 * 8 * Order::box_row_bytes, i / 2 * sizeof(box[i]) * 4);
    }
    fence_async_proxy();
    __syncwarp();
    if (lane_index() == 0) output.store(address, row, column), tma_store_commit();
  }

  // Writes a vector of each lane into the 8 rows at `rows`, from their byte `first` on.
  static __device__ __forceinline__ void stage(const Vector<Stored, Acc::vector>& values,
                                               unsigned rows, unsigned first) {
    const auto address = [&](unsigned row, unsigned byte) {
      return rows + (swizzled<Order::box_row_bytes>(row * Order::box_row_bytes + byte) ^ first);
    };
    const unsigned lane = lane_index();
    if constexpr (Acc::transposes) {
      unsigned words[4];
      memcpy(words, &values, sizeof(words));
      asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                       address(lane % 8, lane / 8 * 16)),
                   "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                   : "memory");
    } else {
      store(shared_pointer<Stored>(address(lane / 4, lane % 4 * sizeof(values))), values);
    }
  }
};

}  // namespace autotune::gemm

// Steps of an epilogue whose operands are loaded into spare registers while the mainloop runs, so
// that the epilogue does not wait for memory. Call `load` for each tile, and make the `Epilogue`
// after it.
#pragma once

#include <autotune/gemm/staged_writer.cuh>
#include <autotune/packed.cuh>

namespace autotune::gemm {

// Adds `bias[column]`. A warp holds the tile's part once, with a pair of columns in each lane. So
// all lanes must take the step, which `write_tile` ensures only for 16-bit outputs.
template <class Acc, class Stored>
struct HeldBias {
  static_assert(Acc::run_length == 2, "B's columns must not be permuted");
  using Pair = Packed<Stored, 2>;
  Pair held[ceil_div(Acc::columns, 64)];

  template <class Output>
  __device__ __forceinline__ void load(const Output& output, const Stored* bias) {
#pragma unroll
    for (int column = 0; column < Acc::columns; column += 64) {
      int found;
      TilePlace<Acc, Output>::locate_column(output, column + 2 * lane_index(), found);
      held[column / 64] = Pair::load(bias + found);
    }
  }

  template <class Values, class Place>
  __device__ __forceinline__ void operator()(Values& values, const Place& place) const {
#pragma unroll
    for (int i = 0; i < Acc::vector; i += 2) {
      const int column = place.column + 4 * i;
      const Pair pair = from_quad(held[column / 64], column % 64 / 2);
      values[i] += float(pair[0]), values[i + 1] += float(pair[1]);
    }
  }

 private:
  // Each lane reads its counterpart in the quad that begins at `lane`. Unlike `__shfl_sync`, this
  // is not volatile, so rows can share one shuffle.
  static __device__ __forceinline__ Pair from_quad(Pair pair, int lane) {
    unsigned words[sizeof(Pair) / 4];
    memcpy(words, &pair, sizeof(pair));
#pragma unroll
    for (unsigned& word : words) {
      asm("shfl.sync.idx.b32 %0, %0, %1, 0x031f, -1;" : "+r"(word) : "r"(lane));
    }
    memcpy(&pair, words, sizeof(pair));
    return pair;
  }
};

// Adds a residual. It holds the next `depth` of a thread's vectors, and loads another as each is
// used. Unless it holds all, they must be used in the order of a `StagedWriter`.
template <class Acc, class Output, class Stored, int depth, class SplitK = NoSplitK,
          class Source = const Stored*>
struct ResidualWindow {
  using Order = BoxOrder<Acc, Stored>;
  using Bits = Packed<Stored, Acc::vector>;

  const Acc& acc;
  const Output& output;
  Source residual;
  mutable Bits held[depth];

  __device__ __forceinline__ void load() {
#pragma unroll
    for (int i = 0; i < depth; ++i) fetch(i);
  }

  template <class Values, class Place>
  __device__ __forceinline__ void operator()(Values& values, const Place& place) const {
    const int i = Order::index(place.row, place.column);
    Vector<Stored, Acc::vector> more;
    memcpy(&more, &held[i % depth], sizeof(more));
    if (i + depth < Order::vectors) fetch(i + depth);
    add_to(values, convert<float>(Acc::reordered(more)));
  }

 private:
  __device__ __forceinline__ void fetch(int i) const {
    const int row = Order::row(i), column = Order::column(i);
    if (!SplitK::template owns<Acc>(row, column)) return;
    const auto place = place_of<Acc>(output, acc.tile_row(row), row, column);
    held[i % depth] = {};
    if (place.is_inside()) {
      held[i % depth] = Bits::load(element_at(residual, place.row_start) + column);
    }
  }
};

}  // namespace autotune::gemm

// The product on `mma.sync`, from sm_80, for any strides and alignment.
//
// A block computes one tile with <autotune/gemm/multistage.cuh>, whose `Config` explains TILE_M,
// TILE_N, WARPS_M, WARPS_N, WARPS_K, K_STEPS, STAGES, CLUSTER and TF32X3. A matrix with narrow rows
// is *packed*: its tile is one run of memory, and moves in wide accesses that ignore the rows.
//
//   A_VECTOR, B_VECTOR, OUT_VECTOR  the elements in one copy or store
//   A_PACKED, B_PACKED, OUT_PACKED  the width of a packed matrix's rows, and otherwise 0
//   SPLIT_K                         whether blocks along z divide K among them
//   RESIDENT                        the blocks that must fit on a multiprocessor
#include <autotune/gemm/packed_loader.cuh>
#include <autotune/gemm/swizzled_loader.cuh>

#include "../geometry.cuh"

struct Config {
  using Element = ::Element;
  using Index = ::Index;
  static constexpr int tile_m = TILE_M, tile_n = TILE_N;
  static constexpr int acc_pitch = OUT_PACKED ? OUT_PACKED : TILE_N + 8;
  static constexpr int warps_m = WARPS_M, warps_n = WARPS_N, warps_k = WARPS_K, k_steps = K_STEPS;
  static constexpr int stages = STAGES, cluster = CLUSTER, k_multiple = 1;
  static constexpr bool tf32x3 = TF32X3;
};
constexpr int threads = gemm::threads_of<Config>;
constexpr bool is_partial = SPLIT_K && CLUSTER == 1;

template <bool is_a, int vector, int packed, class Operand>
__device__ __forceinline__ auto loader_of(const Operand& operand, Index first) {
  if constexpr (packed) {
    return gemm::PackedLoader<Config, Operand, is_a, vector, packed>(operand, first);
  } else {
    return gemm::SwizzledLoader<Config, Operand, is_a, vector>(operand, first);
  }
}

// The place of consecutive outputs that may run on into the next row.
struct PackedPlace : RowPlace<Index> {
  template <class Step, int count>
  __device__ __forceinline__ void apply_by_column(const Step& step,
                                                  Vector<Accumulator, count>& values) const {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      Vector<Accumulator, 1> value = {values[i]};
      step.template at<1>(unsigned(column + i) % Config::acc_pitch)(value, *this);
      values[i] = value[0];
    }
  }
};

// Takes the block's sums from shared memory to the output.
template <class Mainloop>
struct Writer {
  using Sums = Vector<Accumulator, OUT_VECTOR>;
  // A packed tile counts as one long row. Each block of a cluster writes an equal share of rows.
  static constexpr int rows = OUT_PACKED ? 1 : TILE_M / CLUSTER;
  static constexpr int columns = OUT_PACKED ? TILE_M * OUT_PACKED : TILE_N;
  static constexpr unsigned across = columns / OUT_VECTOR, vectors = rows * across;

  const Operands& operands;
  const Partials& partials;
  const Gemm& gemm;
  Index first_row, first_column;

  // If a thread keeps to the same columns, their operands can load while the mainloop runs.
  __device__ __forceinline__ auto affine_ahead() const {
    if constexpr (OUT_PACKED || is_partial || threads % across) {
      return affine_of(operands);
    } else {
      const Index column = first_column + threadIdx.x % across * OUT_VECTOR;
      return affine_of(operands).template at<OUT_VECTOR>(min(column, gemm.n - OUT_VECTOR));
    }
  }

  // Calls `visit` with the place in the tile of each of the thread's vectors.
  template <int unrolled, class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
    const int height = min(gemm.m - first_row, Index(TILE_M));
    const int width = OUT_PACKED ? height * OUT_PACKED : min(gemm.n - first_column, Index(TILE_N));
#pragma unroll unrolled
    for (unsigned first = 0; first < vectors; first += threads) {
      const unsigned item = first + threadIdx.x;
      const int row = OUT_PACKED ? 0 : (CLUSTER > 1 ? blockIdx.z * rows : 0) + item / across;
      const int column = (OUT_PACKED ? item : item % across) * OUT_VECTOR;
      if (item < vectors && row < height && column < width) visit(row, column);
    }
  }

  template <class Affine>
  __device__ __forceinline__ void write(const Affine& affine, int row, int column,
                                        Sums sums) const {
    const Index offset = gemm.offset(first_row + row, first_column + column);
    const RowPlace<Index> place{int(first_column + column), offset};
    if constexpr (OUT_PACKED) {
      epilogue_of(operands, affine, residual_of(operands))(sums, PackedPlace{place});
    } else if constexpr (is_partial) {
      write_result<true>(operands, partials, offset, place.column, sums);
    } else {
      write_output(operands, affine, sums, place);
    }
  }

  template <class Affine>
  __device__ __forceinline__ void write_tile(const Affine& affine, Range k_range) const {
    Accumulator checksum = 0;
    for_each<4>([&](int row, int column) {
      const Sums sums = Mainloop::template sums<OUT_VECTOR>(row, column);
      write(affine, row, column, sums);
#pragma unroll
      for (int i = 0; i < OUT_VECTOR; ++i) checksum += sums[i];
    });
    if (!TF32X3 || fabsf(checksum) < infinity()) return;

    // 3xTF32 may have made a false NaN of an infinite input.
    for_each<1>([&](int row, int column) {
      Sums sums;
#pragma unroll 1
      for (int i = 0; i < OUT_VECTOR; ++i) {
        const int below = OUT_PACKED ? (column + i) / Config::acc_pitch : 0;
        Accumulator sum[1][1] = {};
        simt_mainloop<1, 1>(gemm, first_row + row + below,
                            first_column + column + i - below * OUT_PACKED,
                            is_partial ? k_range : Range{0, gemm.k}, sum);
#pragma unroll
        for (int j = 0; j < OUT_VECTOR; ++j) sums[j] = i == j ? sum[0][0] : sums[j];
      }
      write(affine, row, column, sums);
    });
  }
};

extern "C" __global__ void __launch_bounds__(threads, RESIDENT)
    matmul_mma(Operands operands, Shape shape, Partials partials, TileGrid grid, Streams streams) {
  const TileIndex tile(grid, blockIdx.x);
  const Index row = tile.row * TILE_M, column = tile.column * TILE_N;
  const Gemm gemm(operands, shape, tile.item);
  const Range k_range = split_k_range<SPLIT_K, gemm::tile_k_of<Config>>(gemm.k);
  auto a = loader_of<true, A_VECTOR, A_PACKED>(gemm.a, row);
  auto b = loader_of<false, B_VECTOR, B_PACKED>(gemm.b, column);
  using Mainloop = gemm::MultistageMainloop<Config, decltype(a), decltype(b)>;
  const Mainloop mainloop(a, b, k_range.first, k_range.end);

  await_operands(operands, shape);
  if (row >= gemm.m) return;
  mainloop.prologue();
  streams.prefetch_ahead(operands, shape);
  const Writer<Mainloop> writer{operands, partials, gemm, row, column};
  const auto affine = writer.affine_ahead();
  mainloop.run();
  writer.write_tile(affine, k_range);
  if (CLUSTER > 1) leave_cluster();
}

// The implicit GEMM on `mma.sync`: any pass of any convolution, from sm_80.
//
// A block computes one tile of the GEMM in gemm_view.cuh, with <autotune/gemm/multistage.cuh>. The
// epilogue takes the sums from shared memory, so that whole rows are written.
//
//   TILE_M, TILE_N      the block's tile
//   WARPS_M, WARPS_N    the warps that cover the tile
//   WARPS_K             K-split warps: that many sets of warps divide each K-tile among them
//   K_STEPS             the MMAs along K that a warp takes of each K-tile
//   STAGES              the K-tiles in the pipeline
//   SPLIT_K             whether blocks along z divide K among them
//   CLUSTER             above 1, those blocks are a cluster, and reduce through each other's shared
//                       memory in place of split_k_reduce.cu
//   A_VECTOR, B_VECTOR  the elements in one copy
//   OUT_VECTOR          the elements in one store
//   TF32X3              3xTF32, as in <autotune/gemm/warp_mma.cuh>
//   RESIDENT            the blocks that must fit on a multiprocessor
#include <autotune/gemm/multistage.cuh>
#include <autotune/gemm/swizzled_loader.cuh>

#include "../../common/simt_mma.cuh"
#include "../../common/warp_mma.cuh"

struct Config {
  using Element = ::Element;
  using Index = ::Index;
  static constexpr int tile_m = TILE_M, tile_n = TILE_N, acc_pitch = TILE_N + 8;
  static constexpr int warps_m = WARPS_M, warps_n = WARPS_N, warps_k = WARPS_K, k_steps = K_STEPS;
  static constexpr int stages = STAGES, cluster = CLUSTER;
  static constexpr bool tf32x3 = TF32X3;
  static constexpr Index k_multiple = Gemm::k_multiple;
};
constexpr int threads = gemm::threads_of<Config>, tile_k = gemm::tile_k_of<Config>;

// All blocks read the same weights. Where copies of them take only parts of cache lines, caching
// them in the L1 makes the kernel up to four times faster. Other copies are faster without it.
constexpr Index weight_row = pass == Pass::forward ? filter_size : group_inputs;
constexpr bool weights_use_l1 = pass != Pass::weight_gradient &&
                                (weight_row * sizeof(Element) % 128 != 0 || Gemm::n % TILE_N != 0);

using LoaderA = gemm::SwizzledLoader<Config, decltype(Gemm::a), true, A_VECTOR>;
using LoaderB = gemm::SwizzledLoader<Config, decltype(Gemm::b), false, B_VECTOR, weights_use_l1>;
using Mainloop = gemm::MultistageMainloop<Config, LoaderA, LoaderB>;

// A thread writes the same columns of the tile in each of its rows.
constexpr int threads_n = TILE_N / OUT_VECTOR;
__device__ __forceinline__ int first_tile_column() { return threadIdx.x % threads_n * OUT_VECTOR; }

// Each block of a cluster writes an equal share of the tile's rows.
template <class Affine>
__device__ __forceinline__ void epilogue(const Operands& operands, const Partials& partials,
                                         const Gemm& gemm, Index first_row, Index first_column,
                                         Range k_range, const Affine& affine) {
  constexpr bool partial = SPLIT_K && CLUSTER == 1;
  constexpr int rows_per_pass = threads / threads_n;
  constexpr int rows = TILE_M / CLUSTER;
  const int tile_column = first_tile_column();
  const int tile_row = (CLUSTER > 1 ? blockIdx.z * rows : 0) + threadIdx.x / threads_n;
  const Index column = first_column + tile_column;
  if (column >= Gemm::n || threadIdx.x / threads_n >= rows) return;
  const int channel = gemm.group * Gemm::n + column;

  float checksum = 0;
#pragma unroll 4
  for (int below = 0; below < rows; below += rows_per_pass) {
    Index offset;
    if (!gemm.locate_row(first_row + tile_row + below, offset)) continue;
    const auto total = Mainloop::sums<OUT_VECTOR>(tile_row + below, tile_column);
    if (BATCH_NORM && !partial) {
      write_output(operands, affine, total, {channel, offset + column});
    } else {
      write_result<partial>(operands, partials, offset + column, channel, total);
    }
#pragma unroll
    for (int i = 0; i < OUT_VECTOR; ++i) checksum += total[i];
  }
  if (!needs_recompute(checksum)) return;

  if (!partial) k_range = {0, gemm.k};
#pragma unroll 1
  for (int item = 0; item < ceil_div(rows, rows_per_pass) * OUT_VECTOR; ++item) {
    const int row = tile_row + item / OUT_VECTOR * rows_per_pass, i = item % OUT_VECTOR;
    Index offset;
    if (!gemm.locate_row(first_row + row, offset)) continue;
    const float sum = simt_dot(gemm, first_row + row, column + i, k_range);
    write_result<partial, 1>(operands, partials, offset + column + i, channel + i, {sum});
  }
}

extern "C" __global__ void __launch_bounds__(threads, RESIDENT)
    conv_gemm(Operands operands, Shape shape, Partials partials) {
  constexpr unsigned column_tiles = (Gemm::n + TILE_N - 1) / TILE_N;
  const Index row = Index(blockIdx.x / column_tiles) * TILE_M;
  const Index column = blockIdx.x % column_tiles * TILE_N;
  const Gemm gemm(operands, shape, blockIdx.y % groups, blockIdx.y / groups);
  const Range k_range = split_k_range<SPLIT_K, tile_k>(gemm.k);

  const LoaderA a(gemm.a, row, gemm.m);
  const LoaderB b(gemm.b, column, Gemm::n);
  const Mainloop mainloop(a, b, k_range.first, k_range.end);
  await_operands(operands, shape);
  mainloop.prologue();

  // A batch norm is computed here, where its loads overlap those of the first K-tiles.
  const Index first = min(column + first_tile_column(), Gemm::n - OUT_VECTOR);
  const auto affine =
      step_if<BATCH_NORM>(affine_of(operands)).at<OUT_VECTOR>(gemm.group * Gemm::n + first);

  mainloop.run();
  epilogue(operands, partials, gemm, row, column, k_range, affine);
  if (CLUSTER > 1) leave_cluster();
}

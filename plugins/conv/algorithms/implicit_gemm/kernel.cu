// The implicit GEMM on `mma.sync`: any pass of any convolution, from sm_80.
//
// A block computes one tile of the GEMM in gemm_view.cuh. The mainloop streams K-tiles of A and B
// through a `cp.async` pipeline. A stage of shared memory holds a tile of A and then one of B, each
// swizzled, and each with the major axis that it has in global memory. The epilogue passes the
// accumulators through shared memory, so that whole rows are written. Every order of addition is
// fixed.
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
//   TF32X3              3xTF32, as in warp_mma.cuh
//   RESIDENT            the blocks that must fit on a multiprocessor
#include <autotune/cluster.cuh>

#include "../../common/simt_mma.cuh"
#include "../../common/warp_mma.cuh"

constexpr int threads = 32 * WARPS_M * WARPS_N * WARPS_K;
constexpr int tile_k = WARPS_K * K_STEPS * mma_k;
constexpr int warp_m = TILE_M / WARPS_M, warp_n = TILE_N / WARPS_N;
constexpr int acc_pitch = TILE_N + 8;

// All blocks read the same weights. Where copies of them take only parts of cache lines, caching
// them in the L1 makes the kernel up to four times faster. Other copies are faster without it.
constexpr Index weight_row = pass == Pass::forward ? filter_size : group_inputs;
constexpr bool weights_use_l1 = pass != Pass::weight_gradient &&
                                (weight_row * sizeof(Element) % 128 != 0 || Gemm::n % TILE_N != 0);

__device__ __forceinline__ Coordinate with_opaque_offset(Coordinate coordinate) {
  coordinate.offset = opaque(coordinate.offset);
  return coordinate;
}

// One K-tile of A or B in shared memory, with the same major axis as in global memory.
template <class Operand, int size_mn, int vector, bool is_a>
struct OperandTile {
  static constexpr bool k_major = Operand::k_major;
  static constexpr int height = k_major ? size_mn : tile_k;
  static constexpr int width = k_major ? tile_k : size_mn;
  static constexpr int row_bytes = width * sizeof(Element), bytes = height * row_bytes;
  static constexpr int rows_per_pass = threads / (width / vector);
  static constexpr int passes = ceil_div(height, rows_per_pass);

  const Operand& operand;
  const int row = threadIdx.x / (width / vector), column = threadIdx.x % (width / vector) * vector;
  Coordinate coordinates[k_major ? passes : 1];

  // The swizzled byte offset of an element. Chunks of a row trade places by the row's number, so
  // that the rows that a warp reads together are in different banks. Padding would slow the copies.
  static __device__ __forceinline__ unsigned byte_of(unsigned row, unsigned column) {
    constexpr int chunk = k_major || sizeof(Element) == 2 ? 16 : 32;
    constexpr int chunks = (row_bytes < 128 ? row_bytes : 128) / chunk;
    const unsigned swap = row / ceil_div(128, row_bytes) % chunks;
    return row * row_bytes + (column * sizeof(Element) ^ swap * chunk);
  }

  // The element `rows` and `columns` past the one at `byte`. Adding them must cause no carry.
  static __device__ __forceinline__ Element* offset_from(unsigned byte, int rows, int columns) {
    const unsigned step = byte_of(rows, columns);
    return shared_at<Element>(byte ^ step % 128) + step / 128 * (128 / sizeof(Element));
  }

  // Rows of A and columns of B past the GEMM's edge repeat earlier ones, and their results are
  // dropped.
  __device__ __forceinline__ OperandTile(const Operand& operand, Index first, Index count)
      : operand(operand) {
    if constexpr (k_major) {
#pragma unroll
      for (int i = 0; i < passes; ++i) {
        coordinates[i] =
            with_opaque_offset(operand.along_mn(min(first + row + i * rows_per_pass, count - 1)));
      }
    } else {
      coordinates[0] = with_opaque_offset(operand.along_mn(min(first + column, count - vector)));
    }
  }

  __device__ __forceinline__ void load_async(unsigned base, Index first, Index end) const {
    if (height < rows_per_pass && row >= height) return;
    const unsigned to = opaque(base + byte_of(row, column));
    Coordinate along_k;
#pragma unroll
    for (int i = 0; i < passes; ++i) {
      const Index k = first + (k_major ? column : row + i * rows_per_pass);
      if (i == 0 || !k_major) along_k = with_opaque_offset(operand.along_k(k));
      const Coordinate& mn = coordinates[k_major ? i : 0];
      const bool within_k = Gemm::k_multiple % tile_k == 0 || k < end;
      copy_async<vector, !is_a && weights_use_l1>(offset_from(to, i * rows_per_pass, 0),
                                                  operand.data + Index(mn.offset + along_k.offset),
                                                  within_k & operand.has(mn, along_k));
    }
  }

  // The address from which this lane loads the fragments that start at (`mn`, `k`) in the tile.
  static __device__ __forceinline__ unsigned lane_origin(unsigned base, int mn, int k) {
    const int lane = lane_index();
    const Quarter part = quarter<is_a>(lane / 8);
    const unsigned byte = k_major                ? byte_of(mn + part.mn + lane % 8, k + part.k)
                          : sizeof(Element) == 2 ? byte_of(k + part.k + lane % 8, mn + part.mn)
                                                 : byte_of(k + lane % 4, mn + lane / 4);
    return opaque(base + byte);
  }

  // Loads 16 rows of A, or 16 columns of B, by `mma_k`.
  static __device__ __forceinline__ Vector<unsigned, 4> fragment(unsigned from, int mn, int k) {
    if (k_major) return load_matrices(offset_from(from, mn, k));
    if (sizeof(Element) == 2) return load_matrices<true>(offset_from(from, k, mn));
    Vector<unsigned, 4> words;
#pragma unroll
    for (int w = 0; w < 4; ++w) {
      const Quarter part = quarter<is_a>(w);
      words[w] = *reinterpret_cast<unsigned*>(offset_from(from, k + part.k, mn + part.mn));
    }
    return words;
  }
};

using TileA = OperandTile<decltype(Gemm::a), TILE_M, A_VECTOR, true>;
using TileB = OperandTile<decltype(Gemm::b), TILE_N, B_VECTOR, false>;
using Tile = WarpTile<warp_m / 16, warp_n / 8>;

struct Warp {
  const int index = threadIdx.x / 32;
  const int column = index % WARPS_N * warp_n;
  const int row = index / WARPS_N % WARPS_M * warp_m;
  const int k_index = index / (WARPS_N * WARPS_M);

  __device__ __forceinline__ void multiply(Tile& tile, unsigned stage) const {
    const int first = k_index * K_STEPS * mma_k;
    const unsigned a_origin = TileA::lane_origin(stage, row, first);
    const unsigned b_origin = TileB::lane_origin(stage + TileA::bytes, column, first);
    tile.accumulate<K_STEPS>([&](int step, Tile::FragmentsA& a, Tile::FragmentsB& b) {
#pragma unroll
      for (int i = 0; i < warp_m / 16; ++i) {
        a[i] = TileA::fragment(a_origin, 16 * i, step * mma_k);
      }
#pragma unroll
      for (int j = 0; j < warp_n / 16; ++j) {
        set_b_pair(b, j, TileB::fragment(b_origin, 16 * j, step * mma_k));
      }
    });
  }

  // Stores the warp's accumulators in `acc`, which is [WARPS_K, TILE_M, acc_pitch].
  __device__ __forceinline__ void store_to_shared(const Tile& tile, float* acc) const {
    acc += (k_index * TILE_M + row + lane_index() / 4) * acc_pitch + column + lane_index() % 4 * 2;
#pragma unroll
    for (int i = 0; i < warp_m / 8; ++i) {
#pragma unroll
      for (int j = 0; j < warp_n / 8; ++j) {
        const FragmentC& fragment = tile.acc[i / 2][j];
        store<2>(acc + 8 * i * acc_pitch + 8 * j, {fragment[i % 2 * 2], fragment[i % 2 * 2 + 1]});
      }
    }
  }
};

// Adds one vector of the tile over the K-split warps of all of the cluster's blocks.
__device__ __forceinline__ Vector<float, OUT_VECTOR> reduce_k_splits(const float* acc) {
  Vector<float, OUT_VECTOR> total;
#pragma unroll
  for (int part = 0; part < CLUSTER * WARPS_K; ++part) {
    const float* block = CLUSTER > 1 ? in_block(part / WARPS_K, acc) : acc;
    const auto more = load<OUT_VECTOR>(block + part % WARPS_K * TILE_M * acc_pitch);
    if (part == 0) total = more;
    if (part > 0) add_to(total, more);
  }
  return total;
}

// A thread writes the same columns of the tile in each of its rows.
constexpr int threads_n = TILE_N / OUT_VECTOR;
__device__ __forceinline__ int first_tile_column() { return threadIdx.x % threads_n * OUT_VECTOR; }

// Each block of a cluster writes an equal share of the tile's rows.
template <class Affine>
__device__ __forceinline__ void epilogue(const Operands& operands, const Partials& partials,
                                         const Gemm& gemm, Index first_row, Index first_column,
                                         Range k_range, const float* acc, const Affine& affine) {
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
    const auto total = reduce_k_splits(acc + (tile_row + below) * acc_pitch + tile_column);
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
  constexpr int stage_bytes = TileA::bytes + TileB::bytes;
  constexpr unsigned column_tiles = (Gemm::n + TILE_N - 1) / TILE_N;
  const Index row = Index(blockIdx.x / column_tiles) * TILE_M;
  const Index column = blockIdx.x % column_tiles * TILE_N;
  const Gemm gemm(operands, shape, blockIdx.y % groups, blockIdx.y / groups);
  const Range k_range = split_k_range<SPLIT_K, tile_k>(gemm.k);
  const int k_tiles = (k_range.end - k_range.first + tile_k - 1) / tile_k;

  const TileA a_tile(gemm.a, row, gemm.m);
  const TileB b_tile(gemm.b, column, Gemm::n);
  const auto load_k_tile = [&](int k_tile, int stage) {
    if (k_tile < k_tiles) {
      const Index first = k_range.first + Index(k_tile) * tile_k;
      a_tile.load_async(stage * stage_bytes, first, k_range.end);
      b_tile.load_async(stage * stage_bytes + TileA::bytes, first, k_range.end);
    }
    commit_copies();
  };

  await_operands(operands, shape);
#pragma unroll
  for (int k_tile = 0; k_tile < STAGES - 1; ++k_tile) load_k_tile(k_tile, k_tile);

  // A batch norm is computed here, where its loads overlap those of the first K-tiles.
  const Index first = min(column + first_tile_column(), Gemm::n - OUT_VECTOR);
  const auto affine =
      step_if<BATCH_NORM>(affine_of(operands)).at<OUT_VECTOR>(gemm.group * Gemm::n + first);

  const Warp warp;
  Tile tile;
#pragma unroll 1
  for (int k_tile = 0, current = 0, spare = STAGES - 1; k_tile < k_tiles; ++k_tile) {
    await_copies<STAGES - 2>();
    __syncthreads();  // this K-tile has arrived, and every warp is done with the previous one
    load_k_tile(k_tile + STAGES - 1, spare);
    warp.multiply(tile, current * stage_bytes);
    spare = current;
    current = current + 1 == STAGES ? 0 : current + 1;
  }

  float* acc = shared_at<float>(0);
  __syncthreads();
  warp.store_to_shared(tile, acc);
  CLUSTER > 1 ? sync_cluster() : __syncthreads();
  epilogue(operands, partials, gemm, row, column, k_range, acc, affine);
  if (CLUSTER > 1) leave_cluster();
}

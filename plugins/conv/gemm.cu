// Any pass as an implicit matrix product on tensor cores.
//
// A block computes TILE_M rows by TILE_N columns of the product in product.cuh. Slices of both
// factors stream through STAGES buffers of shared memory, in asynchronous copies of LEFT_VECTOR and
// RIGHT_VECTOR elements. WARPS_M by WARPS_N warps cover the tile, and WARPS_K such teams share each
// slice, STEPS products deep apiece.
//
// With SPLIT, blocks along z share the depth too. If they are a CLUSTER they add their tiles
// through each other's shared memory; if not, merge.cu adds them. Every order of addition is fixed.
// Sums leave through shared memory, so that rows are written whole, OUT_VECTOR at a time.
#include <autotune/cluster.cuh>

#include "sums.cuh"
#include "tensor_core.cuh"

constexpr int threads = 32 * WARPS_M * WARPS_N * WARPS_K;
constexpr int slice_terms = WARPS_K * STEPS * step_terms;
constexpr int warp_rows = TILE_M / WARPS_M, warp_columns = TILE_N / WARPS_N;
constexpr int sums_pitch = TILE_N + 8;

// All blocks read the same weights. Where their copies take only parts of cache lines, going
// through the L1 makes the product up to four times faster. Other copies are quicker without it.
constexpr Index weight_row = pass == Pass::forward ? filter_size : group_inputs;
constexpr bool ragged_weights =
    pass != Pass::weight_gradient &&
    (weight_row * sizeof(Element) % 128 != 0 || Product::columns % TILE_N != 0);

__device__ __forceinline__ Place pinned(Place place) {
  place.offset = opaque(place.offset);
  return place;
}

// One factor's slice, which lies in shared memory the way round that it lies in global memory.
template <class Factor, int lines, int vector, bool is_left>
struct Slice {
  static constexpr bool along_depth = Factor::runs_along_depth;
  static constexpr int height = along_depth ? lines : slice_terms;
  static constexpr int width = along_depth ? slice_terms : lines;
  static constexpr int row_bytes = width * sizeof(Element), bytes = height * row_bytes;
  static constexpr int rows_a_turn = threads / (width / vector);
  static constexpr int turns = ceil_div(height, rows_a_turn);

  const Factor& factor;
  const int row = threadIdx.x / (width / vector), column = threadIdx.x % (width / vector) * vector;
  Place places[along_depth ? turns : 1];

  // The byte of an element. Pieces of a row trade places by the row's number, so that the rows that
  // a warp reads together are in different banks. Padding would do that too, but it slows copies.
  static __device__ __forceinline__ unsigned byte_of(unsigned row, unsigned column) {
    constexpr int piece = along_depth || sizeof(Element) == 2 ? 16 : 32;
    constexpr int pieces = (row_bytes < 128 ? row_bytes : 128) / piece;
    const unsigned turn = row / ceil_div(128, row_bytes) % pieces;
    return row * row_bytes + (column * sizeof(Element) ^ turn * piece);
  }

  // The element some rows and columns on from `byte`, for steps whose addition never carries.
  static __device__ __forceinline__ Element* beyond(unsigned byte, int rows, int columns) {
    const unsigned step = byte_of(rows, columns);
    return shared_at<Element>(byte ^ step % 128) + step / 128 * (128 / sizeof(Element));
  }

  // Lines past the product's edge repeat earlier ones. Their sums are never written.
  __device__ __forceinline__ Slice(const Factor& factor, Index first, Index count)
      : factor(factor) {
    if constexpr (along_depth) {
#pragma unroll
      for (int turn = 0; turn < turns; ++turn) {
        places[turn] = pinned(factor.line(min(first + row + turn * rows_a_turn, count - 1)));
      }
    } else {
      places[0] = pinned(factor.line(min(first + column, count - vector)));
    }
  }

  __device__ __forceinline__ void fetch(unsigned slice, Index first, Index end) const {
    if (height < rows_a_turn && row >= height) return;
    const unsigned to = opaque(slice + byte_of(row, column));
    Place term;
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      const Index k = first + (along_depth ? column : row + turn * rows_a_turn);
      if (turn == 0 || !along_depth) term = pinned(factor.term(k));
      const Place& line = places[along_depth ? turn : 0];
      const bool in_depth = Product::depth_multiple % slice_terms == 0 || k < end;
      copy_async<vector, !is_left && ragged_weights>(beyond(to, turn * rows_a_turn, 0),
                                                     factor.data + Index(line.offset + term.offset),
                                                     in_depth & factor.has(line, term));
    }
  }

  // Where this lane starts to read the fragments from a line and a term on.
  static __device__ __forceinline__ unsigned origin(unsigned slice, int line, int k) {
    const int lane = lane_index();
    const Quarter part = quarter<is_left>(lane / 8);
    const unsigned byte = along_depth ? byte_of(line + part.line + lane % 8, k + part.term)
                          : sizeof(Element) == 2
                              ? byte_of(k + part.term + lane % 8, line + part.line)
                              : byte_of(k + lane % 4, line + lane / 4);
    return opaque(slice + byte);
  }

  // 16 lines by one step of terms.
  static __device__ __forceinline__ Vector<unsigned, 4> fragment(unsigned origin, int line, int k) {
    if (along_depth) return load_matrices(beyond(origin, line, k));
    if (sizeof(Element) == 2) return load_matrices<true>(beyond(origin, k, line));
    Vector<unsigned, 4> words;
#pragma unroll
    for (int w = 0; w < 4; ++w) {
      const Quarter part = quarter<is_left>(w);
      words[w] = *reinterpret_cast<unsigned*>(beyond(origin, k + part.term, line + part.line));
    }
    return words;
  }
};

using LeftSlice = Slice<decltype(Product::left), TILE_M, LEFT_VECTOR, true>;
using RightSlice = Slice<decltype(Product::right), TILE_N, RIGHT_VECTOR, false>;
using Tile = WarpTile<warp_rows / 16, warp_columns / 8>;

struct Warp {
  const int index = threadIdx.x / 32;
  const int column = index % WARPS_N * warp_columns;
  const int row = index / WARPS_N % WARPS_M * warp_rows;
  const int team = index / (WARPS_N * WARPS_M);

  __device__ __forceinline__ void multiply(Tile& tile, unsigned stage) const {
    const int first = team * STEPS * step_terms;
    const unsigned left = LeftSlice::origin(stage, row, first);
    const unsigned right = RightSlice::origin(stage + LeftSlice::bytes, column, first);
    tile.add<STEPS>([&](int step, Tile::Lefts& lefts, Tile::Rights& rights) {
#pragma unroll
      for (int i = 0; i < warp_rows / 16; ++i) {
        lefts[i] = LeftSlice::fragment(left, 16 * i, step * step_terms);
      }
#pragma unroll
      for (int j = 0; j < warp_columns / 16; ++j) {
        set_pair(rights, j, RightSlice::fragment(right, 16 * j, step * step_terms));
      }
    });
  }

  // Lays the tile out in `sums`, which is [WARPS_K, TILE_M, sums_pitch].
  __device__ __forceinline__ void lay_out(const Tile& tile, float* sums) const {
    sums += (team * TILE_M + row + lane_index() / 4) * sums_pitch + column + lane_index() % 4 * 2;
#pragma unroll
    for (int i = 0; i < warp_rows / 8; ++i) {
#pragma unroll
      for (int j = 0; j < warp_columns / 8; ++j) {
        const SumFragment& fragment = tile.sums[i / 2][j];
        store<2>(sums + 8 * i * sums_pitch + 8 * j, {fragment[i % 2 * 2], fragment[i % 2 * 2 + 1]});
      }
    }
  }
};

// The total, over the cluster's blocks and their teams, of the sums at one place in the tile.
__device__ __forceinline__ Vector<float, OUT_VECTOR> total_at(const float* sums) {
  Vector<float, OUT_VECTOR> total;
#pragma unroll
  for (int part = 0; part < CLUSTER * WARPS_K; ++part) {
    const float* block = CLUSTER > 1 ? in_block(part / WARPS_K, sums) : sums;
    const auto more = load<OUT_VECTOR>(block + part % WARPS_K * TILE_M * sums_pitch);
    if (part == 0) total = more;
    if (part > 0) add_to(total, more);
  }
  return total;
}

// Each block of a cluster writes an equal share of the tile's rows.
__device__ __forceinline__ void write_tile(const Operands& operands, const Partials& partials,
                                           const Product& product, Index first_row,
                                           Index first_column, Range terms, const float* sums) {
  constexpr bool partial = SPLIT && CLUSTER == 1;
  constexpr int across = TILE_N / OUT_VECTOR, rows_a_turn = threads / across;
  constexpr int rows = TILE_M / CLUSTER;
  const int tile_column = threadIdx.x % across * OUT_VECTOR;
  const int tile_row = (CLUSTER > 1 ? blockIdx.z * rows : 0) + threadIdx.x / across;
  const Index column = first_column + tile_column;
  if (column >= Product::columns || threadIdx.x / across >= rows) return;
  const int channel = product.group * Product::columns + column;

  float checksum = 0;
#pragma unroll 4
  for (int down = 0; down < rows; down += rows_a_turn) {
    Index offset;
    if (!product.locate(first_row + tile_row + down, offset)) continue;
    const auto total = total_at(sums + (tile_row + down) * sums_pitch + tile_column);
    deliver<partial>(operands, partials, offset + column, channel, total);
#pragma unroll
    for (int i = 0; i < OUT_VECTOR; ++i) checksum += total[i];
  }
  if (!needs_repair(checksum)) return;

  if (!partial) terms = {0, product.depth};
#pragma unroll 1
  for (int item = 0; item < ceil_div(rows, rows_a_turn) * OUT_VECTOR; ++item) {
    const int row = tile_row + item / OUT_VECTOR * rows_a_turn, i = item % OUT_VECTOR;
    Index offset;
    if (!product.locate(first_row + row, offset)) continue;
    const float sum = plain_sum(product, first_row + row, column + i, terms);
    deliver<partial, 1>(operands, partials, offset + column + i, channel + i, {sum});
  }
}

extern "C" __global__ void __launch_bounds__(threads, RESIDENT)
    conv_gemm(Operands operands, Shape shape, Partials partials) {
  constexpr int stage_bytes = LeftSlice::bytes + RightSlice::bytes;
  constexpr unsigned column_tiles = (Product::columns + TILE_N - 1) / TILE_N;
  const Index row = Index(blockIdx.x / column_tiles) * TILE_M;
  const Index column = blockIdx.x % column_tiles * TILE_N;
  const Product product(operands, shape, blockIdx.y % groups, blockIdx.y / groups);
  const Range terms = share_of<SPLIT, slice_terms>(product.depth);
  const int slices = (terms.end - terms.first + slice_terms - 1) / slice_terms;

  const LeftSlice left(product.left, row, product.rows);
  const RightSlice right(product.right, column, Product::columns);
  const auto fetch = [&](int slice, int into) {
    if (slice < slices) {
      const Index first = terms.first + Index(slice) * slice_terms;
      left.fetch(into * stage_bytes, first, terms.end);
      right.fetch(into * stage_bytes + LeftSlice::bytes, first, terms.end);
    }
    commit_copies();
  };

  await_operands(operands, shape);
#pragma unroll
  for (int slice = 0; slice < STAGES - 1; ++slice) fetch(slice, slice);

  const Warp warp;
  Tile tile;
#pragma unroll 1
  for (int slice = 0, current = 0, spare = STAGES - 1; slice < slices; ++slice) {
    await_copies<STAGES - 2>();
    __syncthreads();  // this slice has arrived, and every warp is done with the one before
    fetch(slice + STAGES - 1, spare);
    warp.multiply(tile, current * stage_bytes);
    spare = current;
    current = current + 1 == STAGES ? 0 : current + 1;
  }

  float* sums = shared_at<float>(0);
  __syncthreads();
  warp.lay_out(tile, sums);
  CLUSTER > 1 ? sync_cluster() : __syncthreads();
  write_tile(operands, partials, product, row, column, terms, sums);
  if (CLUSTER > 1) leave_cluster();
}

// The weight gradient on sm_90, for 16-bit floats: a warp-specialised GEMM on wgmma, fed by the
// TMA.
//
// Channels are cut into slabs of whole groups, and each slab is one GEMM. A is the gradient and B
// is the input, or the other way round. M is A's channels, N is taps by B's channels, and K is A's
// pixels. Products of two different groups are dropped. Both operands lie in shared memory with one
// swizzled row for each pixel, which makes them MN-major. N is cut into N-blocks, each ROW_BYTES of
// one tap.
//
// A K-tile is a box of pixels, which may span several images. With a halo, a consumer's N-blocks
// are neighbouring taps along one axis. That axis is then the outermost in shared memory, so that
// one longer box of B serves all of them.
//
// One producer warp streams K-tiles through the pipeline. A stage holds A for each row of consumer
// warpgroups, then B for each column of them. The blocks of a K-split take the K-tiles in turn, so
// that all begin in what was prefetched.
//
// Windows, channels, boxes, consumers and stages are arguments, so that many layers share a kernel.
//   AXES                 the image's axes and the batch. A pointwise layer has only a batch.
//   A_ROW_BYTES          a consumer's channels of A, in bytes
//   N_BLOCKS, ROW_BYTES  a consumer's N-blocks, and the width of each
//   TILE_K               the pixels in a K-tile
//   CLUSTER              blocks along x that divide K, and reduce through shared memory. Clusters
//                        along z divide K too, for split_k_reduce.cu to add.
//   OUT_VECTOR           the weights in one store
//   MAX_THREADS          the launch bound, which caps a thread's registers
#include <autotune/gemm/mainloop.cuh>

#include "weight_gradient_epilogue.cuh"

constexpr int a_bytes = TILE_K * A_ROW_BYTES;
__shared__ HeadStart head_start;
__shared__ gemm::Pipeline<MAX_STAGES> stage_pipeline;

// The one ring, whose stages hold both operands.
template <class Derived>
struct StageLoader : gemm::Loader<Derived> {
  const Tiling& tiling;

  __device__ __forceinline__ auto& pipeline() const { return stage_pipeline; }
  __device__ __forceinline__ unsigned stages() const { return tiling.stages; }
};

__device__ __forceinline__ unsigned b_offset(const Tiling& tiling, int column, int index) {
  const int copy = tiling.has_halo() ? column : column * N_BLOCKS + index;
  return tiling.consumers_m * a_bytes + copy * tiling.b_copy_pitch;
}

// The producer warp. Its first lanes load B, and its last ones A. What lies wholly past the end of
// M or N is not loaded, because its products are dropped.
struct Producer : StageLoader<Producer> {
  static constexpr bool whole_warp = true;

  const int a_index = 31 - lane_index();
  const bool is_a = a_index < tiling.consumers_m;
  const TensorMap& map;
  bool loads;
  unsigned bytes, base;
  int channel;
  unsigned start[AXES], leap[AXES];   // the first box, and the boxes from one K-tile to the next
  unsigned origin[AXES], step[AXES];  // in pixels

  __device__ __forceinline__ Producer(const TensorMap& a_map, const TensorMap& b_map,
                                      const Tile& tile)
      : StageLoader{{}, tile.tiling}, map(is_a ? a_map : b_map) {
    const int column = lane_index() / N_BLOCKS, index = lane_index() % N_BLOCKS;
    loads = is_a ? tile.first_row(a_index) < tile.rows
                 : tile.lane_block.exists && (index == 0 || !tiling.has_halo());
    bytes = __reduce_add_sync(~0u, !loads ? 0 : is_a ? a_bytes : tiling.b_copy_bytes);
    base = gemm::stages_base() + (is_a ? a_index * a_bytes : b_offset(tiling, column, index));
    channel =
        is_a ? tile.a_channel(tile.first_row(a_index)) : tile.b_channel(tile.lane_block.channel);
    tile.locate_box(tile.k_first(), start);
    tile.locate_box(tile.k_stride(), leap);
#pragma unroll
    for (int i = 0; i < AXES; ++i) {
      step[i] = opaque(is_a ? tiling.axes[i].box : tiling.axes[i].b_step.value);
      origin[i] = opaque(tile.first_box[i] * step[i] + (is_a ? 0 : tile.lane_block.offsets[i]));
      start[i] = opaque(start[i]), leap[i] = opaque(leap[i]);
    }
  }

  __device__ __forceinline__ unsigned load_bytes() const { return bytes; }

  // A division for each K-tile would take this warp longer than the MMAs take.
  template <class Fill>
  __device__ __forceinline__ void for_each_stage(const Tile& tile, Fill fill) const {
    unsigned box[AXES];
#pragma unroll
    for (int i = 0; i < AXES; ++i) box[i] = start[i];
#pragma unroll 1
    for (int k_tile = tile.k_first(); k_tile < tile.k_end(); k_tile += tile.k_stride()) {
      int at[AXES + 1] = {channel}, outermost = 0;
      bool carry = false;
#pragma unroll
      for (int i = 0; i < AXES; ++i) {
        const int corner = box[i] * step[i] + origin[i];
        if (i > 0 && i > tiling.halo_axis) at[i] = corner;
        if (i == 0 || i <= tiling.halo_axis) outermost = at[i + 1] = corner;
        box[i] += leap[i] + carry;
        carry = i < batch_axis && box[i] >= tile.boxes[i];
        if (carry) box[i] -= tile.boxes[i];
      }
      at[AXES] = outermost;
      fill([&](unsigned stage, auto acquire) {
        Barrier& full = acquire();
        if (loads) tma_load(base + stage * tiling.stage_bytes, map, at, full);
        __syncwarp();
      });
    }
  }
};

// A consumer's part of each stage, which starts at `base` in the first. If it has fewer than 64
// channels, the descriptor repeats them to fill the MMA.
struct PartA : StageLoader<PartA> {
  unsigned base;

  __device__ __forceinline__ auto tile(unsigned stage, const Tile&, Tile::Position) const {
    return gemm::MnMajorTile<A_ROW_BYTES, 0>{base + stage * tiling.stage_bytes};
  }
};

// Under a halo with a stride, only every `b_row_stride`-th run of 8 rows belongs to one tap.
struct TileB {
  static constexpr bool is_mn_major = true;
  const Tiling& tiling;
  unsigned address;

  __device__ __forceinline__ auto descriptors() const {
    const int stride = AXES > 1 ? tiling.b_row_stride : 1;
    const auto start =
        matrix_descriptor<ROW_BYTES>(address, tiling.between_n_blocks, 8 * ROW_BYTES * stride);
    return [=](int, int step) { return start + ROW_BYTES * stride * step; };
  }
};

struct PartB : StageLoader<PartB> {
  static constexpr bool has_pipeline = false;
  unsigned base;

  __device__ __forceinline__ TileB tile(unsigned stage, const Tile&, Tile::Position) const {
    return {tiling, base + stage * tiling.stage_bytes};
  }
};

extern "C" __global__ void __launch_bounds__(MAX_THREADS, 1)
    conv_wgmma_weight_gradient(const __grid_constant__ TensorMap a_map,
                               const __grid_constant__ TensorMap b_map,
                               const __grid_constant__ Operands operands,
                               const __grid_constant__ Partials partials,
                               const __grid_constant__ Tiling tiling) {
  if (threadIdx.x == 128 * tiling.consumers) {
    a_map.prefetch(), b_map.prefetch(), stage_pipeline.init(4 * tiling.consumers, tiling.stages);
    head_start.init();
    reduction.init(consumer_warps * tiling.consumers);
  }
  const Tile tile(tiling);
  const Consumer consumer{tiling};
  fence_barrier_init();

  if (consumer.index == tiling.consumers) {
    const Producer producer(a_map, b_map, tile);
    await_previous_kernel();
    if (lane_index() == 0) head_start.end();
    gemm::produce(producer, gemm::SingleTileScheduler<Tile>{tile});
    return;
  }
  if (threadIdx.x == 0) head_start.prefetch_until_over(operands.a, operands.b, tiling.prefetch);
  __syncwarp();
  await_previous_kernel();
  const unsigned base = gemm::stages_base();
  gemm::Mainloop<gemm::DenseMma<Element, TILE_K / 16>, PartA, PartB> mainloop{
      {{{}, tiling}, base + consumer.row * a_bytes},
      {{{}, tiling}, base + b_offset(tiling, consumer.column, 0)}};
  float acc[1][consumer_n / 2] = {};
  fence_registers(acc);
  mainloop.run<true>(acc, tile);
  write_weights({operands, partials, tile, consumer}, acc[0]);
}

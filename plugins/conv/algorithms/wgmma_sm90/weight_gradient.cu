// The weight gradient on sm_90, for 16-bit floats: a warp-specialised GEMM on wgmma, fed by the
// TMA.
//
// Channels are cut into slabs of whole groups, and each slab is one GEMM. M is its output channels,
// N is taps by its input channels, and K is output pixels. Products of two different groups are
// dropped. A is the gradient and B is the input. Both lie in shared memory with one swizzled row
// for each pixel, which makes them MN-major. N is cut into N-blocks, each ROW_BYTES of one tap.
//
// One producer warp streams K-tiles through the pipeline. A stage holds A for each row of consumer
// warpgroups, then B for each column of them. The blocks of a K-split take the K-tiles in turn, so
// that all begin in what was prefetched. The epilogue passes the accumulators through shared
// memory.
//
// Channels, consumers and stages are arguments, so that many layers share a kernel. The macros are:
//   A_ROW_BYTES          a consumer's output channels, in bytes
//   N_BLOCKS, ROW_BYTES  a consumer's N-blocks, and the width of each
//   TILE_K               the pixels in a K-tile
//   HALO                 whether a consumer's N-blocks are the taps of one row of the window.
//                        Pixels are then numbered through the padded rows, as in forward.cu, so
//                        that one load of COPY_PIXELS serves all of those taps.
//   CLUSTER              blocks along x that divide K, and reduce through shared memory. Clusters
//                        along z divide K too, for split_k_reduce.cu to add.
//   MAX_THREADS          the launch bound, which caps a thread's registers
#include <autotune/gemm/mainloop.cuh>
#include <autotune/gemm/split_k.cuh>

#include "../../common/geometry.cuh"
#include "pixels.cuh"

constexpr int consumer_m = A_ROW_BYTES / sizeof(Element), consumer_n = N_BLOCKS * row_channels;
constexpr int b_copies = HALO ? 1 : N_BLOCKS;
constexpr int a_bytes = TILE_K * A_ROW_BYTES, b_copy_bytes = COPY_PIXELS * ROW_BYTES;
constexpr int b_copy_pitch = ceil_div(b_copy_bytes, 1024) * 1024;
constexpr int acc_pitch = consumer_n + 8;

using SplitK = gemm::InterleavedSplitK<CLUSTER>;
__shared__ gemm::Pipeline<MAX_STAGES> stage_pipeline;

struct Tiling : PixelGrid {
  int inputs, outputs, slab_inputs, slab_outputs;
  Divisor group_inputs, group_outputs;
  Divisor sets;  // the N-blocks of one tap
  Divisor n_tiles, m_tiles, consumers_n;
  int consumers_m, consumers, stages, stage_bytes, k_tiles;
};

struct NBlock {
  int tap, channel;  // past the end of N, `tap` is at least `taps`

  __device__ __forceinline__ Coordinates offsets() const {
    Coordinates found;
    int rest = tap;
#pragma unroll
    for (int axis = axes - 1; axis >= 0; --axis) {
      found[axis] = (axis > 0 ? rest % window(axis).kernel : rest) * window(axis).dilation;
      rest /= window(axis).kernel;
    }
    return found;
  }
};

// The block's tile. Its rows and channels count from the start of the slab.
struct Tile : gemm::Work {
  static constexpr bool is_last = true;

  const Tiling& tiling;
  int n_tile, m_tile, first_input, first_output, outputs;

  __device__ __forceinline__ explicit Tile(const Tiling& tiling) : tiling(tiling) {
    unsigned slab = blockIdx.y;
    n_tile = take_coordinate(slab, tiling.n_tiles);
    m_tile = take_coordinate(slab, tiling.m_tiles);
    first_input = slab * tiling.slab_inputs;
    first_output = slab * tiling.slab_outputs;
    outputs = min(tiling.slab_outputs, tiling.outputs - first_output);
  }

  static __device__ __forceinline__ int k_first() { return SplitK::first(); }
  static __device__ __forceinline__ int k_stride() { return SplitK::stride(); }
  __device__ __forceinline__ int k_end() const { return tiling.k_tiles; }

  __device__ __forceinline__ int first_row(int consumer_row) const {
    return (m_tile * tiling.consumers_m + consumer_row) * consumer_m;
  }

  __device__ __forceinline__ NBlock n_block(int consumer_column, int index) const {
    unsigned rest = n_tile * tiling.consumers_n.value + consumer_column;
    if (!HALO) rest = rest * N_BLOCKS + index;
    const int channel = take_coordinate(rest, tiling.sets) * row_channels;
    return {int(HALO ? rest * N_BLOCKS + index : rest), channel};
  }
};

// The one ring, whose stages hold both operands.
template <class Derived>
struct StageLoader : gemm::Loader<Derived> {
  const Tiling& tiling;

  __device__ __forceinline__ auto& pipeline() const { return stage_pipeline; }
  __device__ __forceinline__ unsigned stages() const { return tiling.stages; }
};

// The producer warp. Each of its first lanes issues one of a stage's TMA loads. What lies wholly
// past the end of M or N is not loaded, because its products are dropped.
struct Producer : StageLoader<Producer> {
  static constexpr bool whole_warp = true;

  const TensorMap &a_map, &b_map;
  NBlock n_block;
  bool loads_a, loads_b;
  unsigned bytes, base;
  int channel;

  __device__ __forceinline__ Producer(const TensorMap& a_map, const TensorMap& b_map,
                                      const Tile& tile)
      : StageLoader{{}, tile.tiling}, a_map(a_map), b_map(b_map) {
    const int lane = lane_index(), copy = max(lane - tiling.consumers_m, 0);
    n_block = tile.n_block(copy / b_copies, copy % b_copies);
    loads_a = lane < tiling.consumers_m && tile.first_row(lane) < tile.outputs;
    loads_b = lane >= tiling.consumers_m && copy < tiling.consumers_n.value * b_copies &&
              n_block.tap < taps;
    bytes = __reduce_add_sync(~0u, loads_a ? a_bytes : loads_b ? b_copy_bytes : 0);
    base = gemm::stages_base() + min(lane, tiling.consumers_m) * a_bytes + copy * b_copy_pitch;
    channel =
        loads_a ? tile.first_output + tile.first_row(lane) : tile.first_input + n_block.channel;
  }

  __device__ __forceinline__ unsigned load_bytes() const { return bytes; }

  template <class Fill>
  __device__ __forceinline__ void for_each_stage(const Tile& tile, Fill fill) const {
#pragma unroll 1
    for (int k_tile = tile.k_first(); k_tile < tile.k_end(); k_tile += tile.k_stride()) {
      const Pixel at(tiling, k_tile * TILE_K);
      fill([&](unsigned stage, auto acquire) {
        const unsigned to = base + stage * tiling.stage_bytes;
        Barrier& full = acquire();
        if (loads_a && POINTWISE) tma_load(to, a_map, {channel, at.number}, full);
        if (loads_a && !POINTWISE) load_pixels(to, a_map, channel, at.image, at.at, {}, full);
        if (loads_b) at.load_source(to, b_map, channel, n_block.offsets(), full);
        __syncwarp();
      });
    }
  }
};

// A consumer's part of each stage, which starts at `base` in the first.
template <class OperandTile, bool waits>
struct StagePart : StageLoader<StagePart<OperandTile, waits>> {
  static constexpr bool has_pipeline = waits;
  unsigned base;

  __device__ __forceinline__ OperandTile tile(unsigned stage, const Tile&, Tile::Position) const {
    return {base + stage * this->tiling.stage_bytes};
  }
};

// If a consumer has fewer than 64 output channels, A's descriptor repeats them to fill the MMA.
using PartA = StagePart<gemm::MnMajorTile<A_ROW_BYTES, 0>, true>;
constexpr int between_n_blocks = HALO ? window(1).dilation * ROW_BYTES : b_copy_pitch;
using PartB = StagePart<gemm::MnMajorTile<ROW_BYTES, between_n_blocks>, false>;

struct Consumer {
  const Tile& tile;
  const Tiling& tiling = tile.tiling;
  const unsigned index = warp_index() / 4, row = index / tiling.consumers_n;
  const unsigned column = index - row * tiling.consumers_n.value;

  __device__ __forceinline__ void accumulate(float (&acc)[1][consumer_n / 2]) const {
    const unsigned base = gemm::stages_base();
    gemm::Mainloop<gemm::DenseMma<Element, TILE_K / 16>, PartA, PartB> mainloop{
        {{{}, tiling}, base + row * a_bytes},
        {{{}, tiling}, base + tiling.consumers_m * a_bytes + column * b_copies * b_copy_pitch}};
    fence_registers(acc);
    mainloop.run<true>(acc, tile);
  }

  // The accumulators lie in shared memory as [consumers, consumer_m, acc_pitch].
  __device__ __forceinline__ float* shared_acc(int m, int n) const {
    return shared_at<float>(0) + (index * consumer_m + m) * acc_pitch + n;
  }

  __device__ __forceinline__ void store_to_shared(const float (&acc)[consumer_n / 2]) const {
    const int lane = threadIdx.x % 32, m = threadIdx.x / 32 % 4 * 16 + lane / 4;
    if (m >= consumer_m) return;
    float* first = shared_acc(m, lane % 4 * 2);
#pragma unroll
    for (int i = 0; i < consumer_n / 2; i += 2) {
      store<2>(first + i / 2 % 2 * 8 * acc_pitch + i / 4 * 8, {acc[i], acc[i + 1]});
    }
  }

  // Calls `visit(acc, offset, output, input, n_block)` for this thread's share of the weights, four
  // input channels at a time. The blocks of a cluster take turns at the rows.
  template <bool unrolled, class Visit>
  __device__ __forceinline__ void for_each_float4(Visit visit) const {
    constexpr int threads_n = row_channels / 4, threads_m = 128 / threads_n;
    constexpr int passes = ceil_div(consumer_m, threads_m * CLUSTER);
    const int n = threadIdx.x % threads_n * 4;
#pragma unroll unrolled ? N_BLOCKS : 1
    for (int i = 0; i < N_BLOCKS; ++i) {
      const NBlock n_block = tile.n_block(column, i);
      const int input = n_block.channel + n;
      unsigned group = input;
      const int in_group = take_coordinate(group, tiling.group_inputs);
      const int first = group * tiling.group_outputs.value;
      const int end =
          n_block.tap < taps ? min(first + int(tiling.group_outputs.value), tile.outputs) : 0;
#pragma unroll unrolled ? passes : 1
      for (int pass = 0; pass < passes; ++pass) {
        const int m = (pass * threads_m + threadIdx.x % 128 / threads_n) * CLUSTER + blockIdx.x;
        const int in_slab = tile.first_row(row) + m, output = tile.first_output + in_slab;
        if (m >= consumer_m || in_slab < first || in_slab >= end) continue;
        visit(shared_acc(m, i * row_channels + n),
              (Index(output) * taps + n_block.tap) * tiling.group_inputs.value + in_group, output,
              tile.first_input + input, n_block);
      }
    }
  }

  // One weight's sum over the cluster's K-tiles, in plain multiply-adds.
  __device__ __forceinline__ float simt_dot(const Operands& operands, const Shape& shape,
                                            int output, int input, NBlock n_block) const {
    float sum = 0;
#pragma unroll 1
    for (int first = blockIdx.z * CLUSTER; first < tiling.k_tiles; first += gridDim.z * CLUSTER) {
#pragma unroll 1
      for (unsigned k = first * TILE_K; k < min((first + CLUSTER) * TILE_K, tiling.pixels); ++k) {
        const Pixel at(tiling, k);
        Index a, b;
        if (!locate(shape.out_size, at.image, at.at, a) ||
            !locate(shape.in_size, at.image, at.source(n_block.offsets()), b))
          continue;
        sum += float(operands.a[a * tiling.outputs + output]) *
               float(operands.b[b * tiling.inputs + input]);
      }
    }
    return sum;
  }

  __device__ __forceinline__ void epilogue(const Operands& operands, const Shape& shape,
                                           const Partials& partials) const {
    const auto write = [&](Index offset, const auto& values) {
      gridDim.z > 1 ? write_result<true>(operands, partials, offset, 0, values)
                    : write_result<false>(operands, partials, offset, 0, values);
    };
    bool has_nan = false;
    for_each_float4<true>([&](const float* acc, Index offset, auto...) {
      const auto total = SplitK::sum<4>(acc);
      write(offset, total);
      for (const float sum : total.items) has_nan |= sum != sum;
    });
    if (!HALO || !has_nan) return;

    // With a halo, the zeros that pad the gradient turn an infinite input into a NaN in taps that
    // never meet it. A thread that has a NaN therefore recomputes its weights.
    for_each_float4<false>([&](const float*, Index offset, int output, int input, NBlock n_block) {
#pragma unroll 1
      for (int i = 0; i < 4; ++i) {
        write(offset + i, Vector<float, 1>{simt_dot(operands, shape, output, input + i, n_block)});
      }
    });
  }
};

extern "C" __global__ void __launch_bounds__(MAX_THREADS, 1)
    conv_wgmma_weight_gradient(const __grid_constant__ TensorMap a_map,
                               const __grid_constant__ TensorMap b_map, Operands operands,
                               Shape shape, Partials partials, Tiling tiling) {
  const Tile tile(tiling);
  const Consumer consumer{tile};
  const bool consumes = consumer.index < tiling.consumers;
  if (threadIdx.x == 128 * tiling.consumers) {
    a_map.prefetch(), b_map.prefetch(), stage_pipeline.init(4 * tiling.consumers, tiling.stages);
  }
  fence_barrier_init();

  float acc[1][consumer_n / 2] = {};
  if (consumes) {
    await_operands(operands, shape);
    consumer.accumulate(acc);
  } else {
    gemm::produce(Producer(a_map, b_map, tile), gemm::SingleTileScheduler<Tile>{tile});
  }
  __syncthreads();
  if (consumes) consumer.store_to_shared(acc[0]);
  CLUSTER > 1 ? sync_cluster() : __syncthreads();
  if (consumes) consumer.epilogue(operands, shape, partials);
  if (CLUSTER > 1) leave_cluster();
}

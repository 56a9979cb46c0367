// The weight gradient on sm_90, for 16-bit floats: a warp-specialised GEMM on wgmma, fed by the
// TMA.
//
// M is output channels, N is taps by input channels, and K is output pixels. A is the gradient and
// B is the input. Both lie in shared memory with one swizzled row for each pixel, which makes them
// MN-major. N is cut into N-blocks, each ROW_BYTES of one tap's channels.
//
// One producer warp streams K-tiles through the pipeline. A stage holds A for each row of consumer
// warpgroups, then B for each column of them. A block computes one tile over its part of K, and the
// epilogue passes the accumulators through shared memory.
//
//   CONSUMERS_M, CONSUMERS_N  the grid of consumer warpgroups
//   A_ROW_BYTES               a consumer's output channels, in bytes
//   N_BLOCKS, ROW_BYTES       a consumer's N-blocks, and the width of each
//   TILE_K, STAGES            the pixels in a K-tile, and the K-tiles in the pipeline
//   HALO                      whether a consumer's N-blocks are the taps of one row of the window.
//                             Pixels are then numbered through the padded rows, as in forward.cu,
//                             so that one load of COPY_PIXELS serves all of those taps.
//   CLUSTER                   blocks along x that divide K, and reduce through shared memory
//   SPLIT_K                   whether clusters along z divide K too, for split_k_reduce.cu to add
#include <autotune/cluster.cuh>

#include "../../common/simt_mma.cuh"
#include "pixels.cuh"

constexpr int consumers = CONSUMERS_M * CONSUMERS_N;
constexpr int consumer_m = A_ROW_BYTES / sizeof(Element), consumer_n = N_BLOCKS * row_channels;
constexpr int n_blocks_per_tap = in_channels / row_channels;
constexpr int n_tiles = taps * n_blocks_per_tap / (N_BLOCKS * CONSUMERS_N);
constexpr int b_copies = HALO ? 1 : N_BLOCKS;
constexpr int a_bytes = TILE_K * A_ROW_BYTES, b_copy_bytes = COPY_PIXELS * ROW_BYTES;
constexpr int b_copy_pitch = ceil_div(b_copy_bytes, 1024) * 1024;
constexpr int stage_bytes = CONSUMERS_M * a_bytes + CONSUMERS_N * b_copies * b_copy_pitch;
constexpr int loaded_bytes = CONSUMERS_M * a_bytes + CONSUMERS_N * b_copies * b_copy_bytes;
constexpr int acc_pitch = consumer_n + 8;

using Stages = Pipeline<STAGES>;
__shared__ Stages pipeline;

__device__ __forceinline__ int first_row(int consumer_row) {
  return (blockIdx.y / n_tiles * CONSUMERS_M + consumer_row) * consumer_m;
}

// The position within a filter, counted in N-blocks, of one of a consumer's N-blocks.
__device__ __forceinline__ int n_block_of(int consumer_column, int n_block) {
  const int set = blockIdx.y % n_tiles * CONSUMERS_N + consumer_column;
  if (!HALO) return set * N_BLOCKS + n_block;
  return (set / n_blocks_per_tap * N_BLOCKS + n_block) * n_blocks_per_tap + set % n_blocks_per_tap;
}

// The first K-tile of the block that has this rank in the cluster.
__device__ __forceinline__ unsigned first_k_tile(const PixelGrid& grid, unsigned rank) {
  const unsigned k_tiles = (grid.pixels + TILE_K - 1) / TILE_K, blocks = gridDim.z * CLUSTER;
  const unsigned block = blockIdx.z * CLUSTER + rank;
  return k_tiles / blocks * block + min(block, k_tiles % blocks);
}

// The producer warp runs this. Each of its first lanes issues one of a stage's TMA loads.
__device__ __forceinline__ void produce(const TensorMap& a_map, const TensorMap& b_map,
                                        const PixelGrid& grid, Range k_tiles) {
  const int lane = threadIdx.x % 32, copy = lane - CONSUMERS_M;
  const int n_block = n_block_of(copy / b_copies, copy % b_copies);
  const int tap = n_block / n_blocks_per_tap, channel = n_block % n_blocks_per_tap * row_channels;
  Stages::State state;
#pragma unroll 1
  for (unsigned k_tile = k_tiles.first; k_tile < k_tiles.end; ++k_tile, state.advance()) {
    const Pixel at(grid, k_tile * TILE_K);
    const unsigned stage = stages_base() + state.stage * stage_bytes;
    Barrier& full = pipeline.full[state.stage];
    pipeline.producer_acquire(state);
    if (lane == 0) full.arrive_expecting(loaded_bytes);
    __syncwarp();
    if (copy < 0) {
      tma_load_im2col(stage + lane * a_bytes, a_map, {first_row(lane), at.x, at.y, at.image}, 0, 0,
                      full);
    } else if (copy < CONSUMERS_N * b_copies) {
      tma_load_im2col(stage + CONSUMERS_M * a_bytes + copy * b_copy_pitch, b_map,
                      {channel, at.left(), at.top(), at.image}, tap_x(tap), tap_y(tap), full);
    }
    __syncwarp();
  }
}

// If a consumer has fewer than 64 output channels, A's descriptor repeats them to fill the MMA's M.
__device__ __forceinline__ void mainloop(float (&acc)[consumer_n / 2], int consumer,
                                         Range k_tiles) {
  constexpr int between_n_blocks = HALO ? tap_x(1) * ROW_BYTES : b_copy_pitch;
  const unsigned a_base = stages_base() + consumer / CONSUMERS_N * a_bytes;
  const unsigned b_base =
      stages_base() + CONSUMERS_M * a_bytes + consumer % CONSUMERS_N * b_copies * b_copy_pitch;
  Stages::State state;
  unsigned previous;
  fence_registers(acc);
#pragma unroll 1
  for (unsigned k_tile = k_tiles.first; k_tile < k_tiles.end; ++k_tile, state.advance()) {
    const auto a = matrix_descriptor<A_ROW_BYTES>(a_base + state.stage * stage_bytes, 0);
    const auto b =
        matrix_descriptor<ROW_BYTES>(b_base + state.stage * stage_bytes, between_n_blocks);
    pipeline.consumer_wait(state);
    warpgroup_arrive();
#pragma unroll
    for (int step = 0; step < TILE_K / 16; ++step) {
      wgmma<Element, true>(acc, a + step * A_ROW_BYTES, b + step * ROW_BYTES);
    }
    warpgroup_commit();
    warpgroup_wait<1>();
    if (k_tile > k_tiles.first) pipeline.consumer_release(previous);
    previous = state.stage;
  }
  warpgroup_wait<0>();
  fence_registers(acc);
}

// Stores a consumer's accumulators in shared memory, as [consumers, consumer_m, acc_pitch].
__device__ __forceinline__ void store_to_shared(const float (&acc)[consumer_n / 2], int consumer) {
  const int lane = threadIdx.x % 32, row = threadIdx.x / 32 % 4 * 16 + lane / 4;
  if (row >= consumer_m) return;
  float* first = shared_at<float>(0) + (consumer * consumer_m + row) * acc_pitch + lane % 4 * 2;
#pragma unroll
  for (int i = 0; i < consumer_n / 2; i += 2) {
    store<2>(first + i / 2 % 2 * 8 * acc_pitch + i / 4 * 8, {acc[i], acc[i + 1]});
  }
}

// Calls `visit(acc, row, column)` for this thread's share of the cluster's tile, four floats at a
// time.
template <int unrolled, class Visit>
__device__ __forceinline__ void for_each_float4(Visit visit) {
  constexpr int per_row = consumer_n / 4, per_block = consumers * consumer_m * per_row / CLUSTER;
#pragma unroll unrolled
  for (unsigned item = threadIdx.x; item < per_block; item += 128 * consumers) {
    const unsigned index = blockIdx.x * per_block + item;
    const unsigned row = index / per_row, column = index % per_row * 4;
    const unsigned consumer = row / consumer_m;
    visit(shared_at<float>(0) + row * acc_pitch + column,
          first_row(consumer / CONSUMERS_N) + row % consumer_m,
          n_block_of(consumer % CONSUMERS_N, column / row_channels) * row_channels +
              column % row_channels);
  }
}

__device__ __forceinline__ void epilogue(const Operands& operands, const Shape& shape,
                                         const Partials& partials, const PixelGrid& grid) {
  bool has_nan = false;
  for_each_float4<4>([&](const float* acc, Index row, Index column) {
    Vector<float, 4> total = {};
#pragma unroll
    for (int rank = 0; rank < CLUSTER; ++rank) {
      add_to(total, load<4>(CLUSTER > 1 ? in_block(rank, acc) : acc));
    }
    write_result<SPLIT_K>(operands, partials, row * filter_size + column, 0, total);
    for (const float sum : total.items) has_nan |= sum != sum;
  });
  if (!HALO || !has_nan) return;

  // With a halo, the zeros that pad the gradient turn an infinite input into a NaN in taps that
  // never meet it. A thread that has a NaN therefore recomputes its outputs in plain multiply-adds.
  const auto first_k = [&](unsigned rank) {
    Pixel at(grid, min(first_k_tile(grid, rank) * TILE_K, grid.pixels));
    at.x = min(at.x, shape.out_size[1]);
    return at.in_output(shape);
  };
  const Gemm gemm(operands, shape, 0, 0);
  for_each_float4<1>([&](const float*, Index row, Index first) {
#pragma unroll 1
    for (Index column = first; column < first + 4; ++column) {
      const float sum = simt_dot(gemm, row, column, {first_k(0), first_k(CLUSTER)});
      write_result<SPLIT_K, 1>(operands, partials, row * filter_size + column, 0, {sum});
    }
  });
}

extern "C" __global__ void __launch_bounds__(128 * consumers + 32, 1)
    conv_wgmma_weight_gradient(const __grid_constant__ TensorMap a_map,
                               const __grid_constant__ TensorMap b_map, Operands operands,
                               Shape shape, Partials partials, PixelGrid grid) {
  const int consumer = warp_index() / 4;
  const Range k_tiles = {first_k_tile(grid, blockIdx.x), first_k_tile(grid, blockIdx.x + 1)};
  if (threadIdx.x == 128 * consumers) {
    a_map.prefetch(), b_map.prefetch(), pipeline.init(4 * consumers);
  }
  fence_barrier_init();
  await_operands(operands, shape);

  float acc[consumer_n / 2] = {};
  consumer < consumers ? mainloop(acc, consumer, k_tiles) : produce(a_map, b_map, grid, k_tiles);
  __syncthreads();
  if (consumer < consumers) store_to_shared(acc, consumer);
  CLUSTER > 1 ? sync_cluster() : __syncthreads();
  if (consumer < consumers) epilogue(operands, shape, partials, grid);
  if (CLUSTER > 1) leave_cluster();
}

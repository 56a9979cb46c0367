// The weight gradient on `mma.sync`, where the input or the gradient has very few channels.
//
// A is the other, wide operand, and B is the thin one. M is A's channels, N is taps by B's channels
// with no padding between them, and K is A's pixels. Blocks along z take the K-tiles in turn, and
// split_k_reduce.cu adds their sums. A streams through a `cp.async` pipeline. The patch of B under
// the next K-tile waits in registers, because its rows may have any alignment.
//
// A word of an MMA's operand has two neighbours along K. So a K-tile is two tiles of pixels, which
// alternate along K, and each word of the patch has one element of each. Any tap's word is then
// one aligned load. Shared memory holds the stages of A, and then two patches.
//
//   SWAP                     whether B is the gradient, which it can be at a stride of 1
//   TILE_HEIGHT, TILE_WIDTH  the pixels of a tile, which lies in one plane of an image
//   TILE_M                   the block's channels of A
//   WARPS_N, WARPS_K         the warps that divide N, and the sets of them that divide a K-tile
//   STAGES                   the K-tiles of A in the pipeline
//   ROW_PITCH, PLANE_PITCH   of the patch, in words
//   A_VECTOR, B_VECTOR       the elements in one load
//   RESIDENT                 the blocks that must fit on a multiprocessor
#include <autotune/gemm/swizzled_loader.cuh>

#include "../../../common/split_k.cuh"
#include "weight_gradient_patch.cuh"

constexpr int n_size = taps * b_channels, warp_n = ceil_div(n_size, 8 * WARPS_N) * 8;
constexpr int acc_pitch = WARPS_N * warp_n | 8;

struct Config {
  using Element = ::Element;
  using Index = ::Index;
  static constexpr int tile_m = TILE_M, tile_n = 0, warps_m = 1;
  static constexpr int warps_n = WARPS_N, warps_k = WARPS_K, k_steps = tile_pixels / 8 / WARPS_K;
  static constexpr int k_multiple = 2 * tile_pixels;
};

// One K-tile of A, as an operand of the loader.
struct WideOperand {
  static constexpr bool k_major = false;
  struct Coordinate {
    Index offset;
    bool exists;
  };

  const Element* data;
  const Shape& shape;
  Origin origins[2];

  __device__ __forceinline__ Coordinate along_mn(Index channel) const { return {channel}; }
  __device__ __forceinline__ Coordinate along_k(unsigned k) const {
    Index pixel;
    const bool exists = (k % 2 ? origins[1] : origins[0]).locate_a(shape, k / 2, pixel);
    return {pixel * a_channels, exists};
  }
  __device__ __forceinline__ bool has(Coordinate, Coordinate k) const { return k.exists; }
};

using LoaderA = gemm::SwizzledLoader<Config, WideOperand, true, A_VECTOR>;
using Mma = gemm::WarpMma<Element, false, TILE_M / 16, warp_n / 8>;

struct Warp {
  const int column = threadIdx.x / 32 % WARPS_N * warp_n, k_index = threadIdx.x / 32 / WARPS_N;
  const int first_pixel = k_index * Config::k_steps * 8;
  unsigned words[warp_n / 8];  // the lane's first word of the patch, for each 8 columns
  Mma mma;

  __device__ __forceinline__ Warp() {
#pragma unroll
    for (int j = 0; j < warp_n / 8; ++j) {
      const int n = min(column + 8 * j + lane_index() / 4, n_size - 1);
      words[j] = opaque(column_word(n) + pixel_word(first_pixel + lane_index() % 4));
    }
  }

  __device__ __forceinline__ void multiply(unsigned stage, const unsigned* patch) {
    const unsigned origin = LoaderA::lane_origin(stage, 0, 2 * first_pixel);
    mma.accumulate<Config::k_steps>([&](int step, Mma::FragmentsA& a, Mma::FragmentsB& b) {
#pragma unroll
      for (int i = 0; i < TILE_M / 16; ++i) a[i] = LoaderA::fragment(origin, 16 * i, 16 * step);
#pragma unroll
      for (int j = 0; j < warp_n / 8; ++j) {
        const unsigned* first = patch + words[j];
        b[j] = {first[pixel_word(8 * step)], first[pixel_word(8 * step + 4)]};
      }
    });
  }

  // Shared memory becomes [WARPS_K, 16, acc_pitch], with the i-th 16 rows of the tile.
  __device__ __forceinline__ void store_to_shared(int i) const {
    float* to = shared_at<float>(0) + (k_index * 16 + lane_index() / 4) * acc_pitch + column +
                lane_index() % 4 * 2;
#pragma unroll
    for (int j = 0; j < warp_n / 8; ++j) {
      store<2>(to + 8 * j, {mma.acc[i][j][0], mma.acc[i][j][1]});
      store<2>(to + 8 * j + 8 * acc_pitch, {mma.acc[i][j][2], mma.acc[i][j][3]});
    }
  }
};

// One weight's sum over the block's K-tiles, in plain multiply-adds. The zeros past the gradient's
// edge turn an infinite input into a NaN in taps that never meet it.
__device__ __noinline__ float simt_dot(const Element* a, const Element* b, const Shape& shape,
                                       const Tiles& tiles, int m, int n) {
  const Tap tap(n / b_channels);
  double sum = 0;
#pragma unroll 1
  for (Index first = 2 * blockIdx.z; first < tiles.count; first += 2 * gridDim.z) {
#pragma unroll 1
    for (int k = 0; k < 2 * tile_pixels && sum == sum; ++k) {  // A true NaN stays one.
      const Origin origin(shape, tiles, first + k % 2);
      const int row = k / 2 / TILE_WIDTH * window_y.stride + tap.y * window_y.dilation;
      const int column = k / 2 % TILE_WIDTH * window_x.stride + tap.x * window_x.dilation;
      Index in_a, in_b;
      if (origin.locate_a(shape, k / 2, in_a) && origin.locate_b(shape, tap.z, row, column, in_b)) {
        sum += float(a[in_a * a_channels + m]) * float(b[in_b * b_channels + n % b_channels]);
      }
    }
  }
  return sum;
}

extern "C" __global__ void __launch_bounds__(threads, RESIDENT)
    conv_patch_weight_gradient(Operands operands, const __grid_constant__ Shape shape,
                               Partials partials, const __grid_constant__ Tiles tiles) {
  const Element *a = SWAP ? operands.b : operands.a, *b = SWAP ? operands.a : operands.b;
  const int first_m = blockIdx.x * TILE_M;
  const Index leap = 2 * gridDim.z;
  WideOperand wide{a, shape};
  const LoaderA loader(wide, first_m, a_channels);
  const auto load_a = [&](Index tile, int stage) {
    wide.origins[0] = {shape, tiles, tile}, wide.origins[1] = {shape, tiles, tile + 1};
    if (tile < tiles.count) loader.load_async(stage * LoaderA::bytes, 0, 2 * tile_pixels);
    commit_copies();
  };
  Warp warp;
  Patch patch;

  await_operands(operands, shape);
  patch.load(b, shape, tiles, 2 * blockIdx.z);
#pragma unroll
  for (int stage = 0; stage < STAGES - 1; ++stage) load_a(2 * blockIdx.z + stage * leap, stage);
  int stage = 0, spare = STAGES - 1, buffer = 0;
#pragma unroll 1
  for (Index tile = 2 * blockIdx.z; tile < tiles.count; tile += leap, buffer ^= 1) {
    unsigned* words = shared_at<unsigned>(STAGES * LoaderA::bytes + buffer * 4 * patch_words);
    patch.store_to(words);
    await_copies<STAGES - 2>();
    __syncthreads();  // This K-tile has arrived, and every warp is done with the previous one.
    patch.load(b, shape, tiles, tile + leap);
    load_a(tile + (STAGES - 1) * leap, spare);
    warp.multiply(stage * LoaderA::bytes, words);
    spare = stage, stage = stage + 1 == STAGES ? 0 : stage + 1;
  }

#pragma unroll
  for (int i = 0; i < TILE_M / 16; ++i) {
    __syncthreads();
    warp.store_to_shared(i);
    __syncthreads();
#pragma unroll 1
    for (unsigned item = threadIdx.x; item < 16 * n_size; item += threads) {
      const int row = SWAP ? item % 16 : item / n_size, n = SWAP ? item / 16 : item % n_size;
      const int m = first_m + 16 * i + row;
      if (m >= a_channels) continue;
      Vector<float, 1> sum = {};
#pragma unroll
      for (int k = 0; k < WARPS_K; ++k)
        sum[0] += shared_at<float>(0)[(16 * k + row) * acc_pitch + n];
      if (sum[0] != sum[0]) sum[0] = simt_dot(a, b, shape, tiles, m, n);
      const Index offset =
          SWAP ? Index(n % b_channels * taps + taps - 1 - n / b_channels) * a_channels + m
               : Index(m) * n_size + n;
      gridDim.z > 1 ? write_result<true>(operands, partials, offset, 0, sum)
                    : write_result<false>(operands, partials, offset, 0, sum);
    }
  }
}

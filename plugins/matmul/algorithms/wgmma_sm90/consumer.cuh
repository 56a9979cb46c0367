// A consumer warpgroup of kernel.cu: the shared mainloop, and then the epilogue.
#pragma once

#include "config.cuh"

struct PreparedLoader : MatrixLoader {
  __device__ __forceinline__ void consumer_wait(gemm::PipelineState state) const {
    is_prepared ? preparer.consumer_wait(state) : MatrixLoader::consumer_wait(state);
  }
};

#if TF32X3
using Mma = gemm::Tf32x3Mma<4>;
#else
using Mma = gemm::DenseMma<Element, 4>;
#endif
using Mainloop = gemm::Mainloop<Mma, PreparedLoader, gemm::MatrixB<Config>>;

// 3xTF32 makes a NaN of an infinite input, so sums that are not finite are done again plainly.
__device__ __forceinline__ void mend(Acc& acc, const Tile& tile, const Gemm& product) {
  constexpr int count = TILE_N / 2;
  const Index share = Index(tile.k_tiles) * MatrixLoader::A::tile_k;
  const Index first_k = SplitK::index() * share;
  float checksum = 0;
#pragma unroll
  for (int i = 0; i < M64_TILES * count; ++i) checksum += acc.values[i / count][i % count];
  if (fabsf(checksum) < infinity()) return;
#pragma unroll 1
  for (int item = 0; item < M64_TILES * count; ++item) {
    const Index row = tile.first_row + acc.tile_row(item / count * 2 + item / 2 % 2);
    const Index column = tile.first_column + item % count / 4 * 8 + Acc::column_of(item % 2);
    if (row >= product.m || column >= product.n) continue;
    float own = 0;
#pragma unroll
    for (int i = 0; i < M64_TILES * count; ++i) {
      if (i == item) own = acc.values[i / count][i % count];
    }
    if (fabsf(own) < infinity()) continue;
    float sum = 0;
#pragma unroll 1
    for (Index k = first_k; k < min(first_k + share, product.k) && sum == sum; ++k) {
      sum += float(*product.a.at(row, k)) * float(*product.b.at(column, k));
    }
#pragma unroll
    for (int i = 0; i < M64_TILES * count; ++i) {
      if (i == item) acc.values[i / count][i % count] = sum;
    }
  }
}

// Starts to load the bias, and returns the step that adds it.
__device__ __forceinline__ auto held_affine(const Operands& operands, const Output& output) {
  if constexpr (BIAS && !BATCH_NORM && !RAGGED && (Acc::transposes || BUFFERS)) {
    gemm::HeldBias<Acc, Element> bias;
    bias.load(output, operands.bias);
    return bias;
  } else {
    return affine_of(operands);
  }
}

using ResidualWindow = gemm::ResidualWindow<Acc, Output, Element, HELD_RESIDUAL ? HELD_RESIDUAL : 1,
                                            SplitK, decltype(Operands::residual)>;

__device__ __forceinline__ void consume(MatrixLoader loader, const TensorMap& y_map,
                                        const Operands& operands, const Shape& shape) {
  const gemm::MatrixGrid& grid = loader.grid;
  const unsigned past_stages = loader.address(grid.stages);
  loader.first_row = PING_PONG ? 0 : warp_index() / 4 * 64 * M64_TILES;
  Acc acc{loader.first_row};
  Mainloop mainloop{{loader}, {{}, loader}};
  gemm::StagedWriter<Acc, Element, BUFFERS ? BUFFERS : 1> writer(past_stages);

  const auto compute = [&](const Tile& tile, auto multiply) {
    const Output output{grid, tile, grid.n, &y_map};
    const auto affine = held_affine(operands, output);
    ResidualWindow window{acc, output, operands.residual};
    if (HELD_RESIDUAL && !PREFETCHES_RESIDUAL) window.load();
    if (TF32X3) acc.clear();
    multiply(acc.values, [&] {
      if (HELD_RESIDUAL && PREFETCHES_RESIDUAL) window.load();
    });
    const Epilogue residual{step_if<(HELD_RESIDUAL > 0)>(window),
                            step_if<HELD_RESIDUAL == 0>(residual_of(operands))};
    if (TF32X3) mend(acc, tile, Gemm(operands, shape, tile.matrix));
    if constexpr (BUFFERS > 0) {
      writer.write_tile(acc, output, epilogue_of(operands, affine, residual, Staged<Element>{}));
    } else if (tile.first_row + acc.first_row + warp_index() % 4 * 16 < grid.m) {
      if constexpr (K_SPLITS > 1) split_k.reduce(acc, past_stages);
#if RAGGED
      gemm::apply_to_columns(acc, output, affine);
      gemm::write_ragged_tile<RAGGED, SplitK>(acc, output, epilogue_of(operands, Skip{}, residual));
#else
      gemm::write_tile<SplitK>(acc, output, epilogue_of(operands, affine, residual));
#endif
    }
    __syncwarp();
  };

  if constexpr (PING_PONG) {
    ping_pong.for_each(Scheduler{grid}, mainloop, compute);
  } else {
    Scheduler{grid}.for_each([&](const Tile& tile) {
      compute(tile, [&](auto& sums, auto issued) { mainloop.run<TF32X3>(sums, tile, issued); });
    });
  }
  if (BUFFERS) writer.finish();
}

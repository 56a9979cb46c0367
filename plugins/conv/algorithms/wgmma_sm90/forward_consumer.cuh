// A consumer thread of forward.cu: the shared mainloop and epilogue, over convolution's operands.
#pragma once

#include <autotune/gemm/mainloop.cuh>
#include <autotune/gemm/pushed_split_k.cuh>
#include <autotune/gemm/staged_writer.cuh>

#include "forward_epilogue.cuh"
#if PROLOGUE
#include "forward_prologue.cuh"
#endif

// The accumulators start as the residual, unless it is added late. With 3xTF32 they otherwise start
// as zeros. In all other cases the first MMA overwrites them.
constexpr bool starts_as_residual = RESIDUAL && !LATE_RESIDUAL;
constexpr bool sets_accumulators = starts_as_residual || TF32X3;

#if TF32X3
using Mainloop = gemm::Mainloop<gemm::Tf32x3Mma<K_STEPS>, SourceLoader, WeightLoader>;
#elif PROLOGUE
using Mainloop = gemm::Mainloop<gemm::PrologueMma<Element, K_STEPS>, PrologueLoader, WeightLoader>;
#elif DIAGONAL
using Mma = gemm::BlockDiagonalMma<Element, K_STEPS, diagonal_side>;
using Mainloop = gemm::Mainloop<Mma, SourceLoader, DiagonalLoader>;
#else
using Mma = gemm::DenseMma<Element, K_STEPS, CONSUMER_REGISTERS && TILE_N == 256 ? 2 : 1>;
using Mainloop = gemm::Mainloop<Mma, SourceLoader, WeightLoader>;
#endif

__shared__ gemm::PushedSplitK<K_SPLITS, 16> pushed_split_k;  // for up to four consumers

// The accumulators and the mainloop share a struct. If they are separate variables, the compiler
// arranges the loop differently, so compare the machine code before parting them.
struct Consumer {
  const Operands& operands;
  const Shape& shape;
  const Tiling& tiling;
  const TensorMap &a_map, &b_map, &y_map;
  int held_columns = -1;  // the first of those whose operands are in shared memory
  Acc acc;
  Mainloop mainloop{{SourceLoader{{}, a_map, tiling}}, {{}, b_map, tiling}};
  gemm::HeldResidual<Acc, Element> held_residual;
  gemm::StagedWriter<Acc, Element, 2> writer{mainloop.a.address(tiling.a_stages)};

  // A barrier over the block's consumers.
  __device__ __forceinline__ void sync() const { named_barrier_sync(1, 128 * tiling.consumers); }

  __device__ __forceinline__ auto affine(const Tile& tile) const {
    const Columns& columns = tile.columns;
    return affine_table<TILE_N>(operands, columns.first, columns.first + columns.count);
  }

  __device__ __forceinline__ void begin(const Tile& tile) {
    if ((BATCH_NORM || DIAGONAL) && tile.columns.first != held_columns) {
      if (held_columns >= 0) sync();
      held_columns = tile.columns.first;
      affine(tile).fill(128 * tiling.consumers);
      if constexpr (DIAGONAL > 0) DiagonalLoader::load(operands.b, tiling, tile.columns);
      sync();
    }
    const ResultTile result{shape, tiling, tile, y_map};
    if (HOLD_RESIDUAL) held_residual.load(acc, result, operands.residual);
    if (starts_as_residual) gemm::start_from<SplitK>(acc, result, operands.residual);
    if (!starts_as_residual && TF32X3) acc.clear();
    if (starts_as_residual && !TF32X3) fence_registers(acc.values);
  }

  __device__ __forceinline__ void reduce() {
    if constexpr (PUSHES_SUMS) {
      pushed_split_k.reduce(acc, mainloop.a.address(tiling.a_stages));
    } else if constexpr (K_SPLITS > 1) {
      sync();  // All consumers are then done with the stages.
      SplitK::reduce(acc, gemm::shared_pointer<float>(gemm::stages_base()));
    }
  }

  __device__ __forceinline__ void finish(const Tile& tile) {
    const ResultTile result{shape, tiling, tile, y_map};
    const auto residual =
        Epilogue(step_if<HOLD_RESIDUAL>(held_residual),
                 step_if < LATE_RESIDUAL && !HOLD_RESIDUAL > (residual_of(operands)));
#if TMA_STORE
    const float checksum = writer.write_tile(
        acc, result, epilogue_of(operands, affine(tile), residual, Staged<Element>{}));
#elif RAGGED
    const float checksum = gemm::write_ragged_tile<RAGGED, SplitK>(
        acc, result, epilogue_of(operands, affine(tile), residual));
#else
    const float checksum =
        gemm::write_tile<SplitK>(acc, result, epilogue_of(operands, affine(tile), residual));
#endif
    if (MIXES_GROUPS || (overhangs && !TF32X3)) {
      if (__any_sync(~0u, checksum != checksum)) result.recompute(acc, operands);
    } else if (needs_recompute(checksum)) {
      result.recompute(acc, operands);
    }
  }
};

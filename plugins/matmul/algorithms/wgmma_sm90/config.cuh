// The parts of kernel.cu, as its macros choose them, and their barriers.
#pragma once

#include <autotune/gemm/held_operands.cuh>
#include <autotune/gemm/mainloop.cuh>
#include <autotune/gemm/ping_pong.cuh>
#include <autotune/gemm/pushed_split_k.cuh>
#include <autotune/gemm/tf32_preparer.cuh>

#include "../../../common/epilogue.cuh"
#include "../../geometry.cuh"

struct Config : gemm::MatrixConfig {
  using Element = ::Element;
  using Index = ::Index;
  using SplitK = gemm::PushedSplitK<K_SPLITS, 4 * CONSUMERS>;
  static constexpr int tile_m = 64 * M64_TILES * (PING_PONG ? 1 : CONSUMERS), tile_n = TILE_N;
  static constexpr int max_stages = MAX_STAGES, cluster_m = CLUSTER_M, cluster_n = CLUSTER_N;
  static constexpr bool a_mn_major = !A_K_MAJOR, b_mn_major = !B_K_MAJOR;
  static constexpr bool has_small_parts = TF32X3;
};

using Acc = gemm::Accumulators<Element, M64_TILES, TILE_N>;
using MatrixLoader = gemm::MatrixLoader<Config>;
using Output = gemm::MatrixOutput<Config>;
using Scheduler = gemm::MatrixScheduler<Config>;
using SplitK = Config::SplitK;
using Tile = gemm::MatrixTile<Config>;

constexpr bool is_prepared = sizeof(Element) == 4 && (TF32X3 || !A_K_MAJOR || !B_K_MAJOR);

__shared__ gemm::MatrixPipeline<Config> pipeline;
__shared__ gemm::Tf32Preparer<Config, 3> preparer;
__shared__ gemm::PingPong<CONSUMERS> ping_pong;
__shared__ SplitK split_k;

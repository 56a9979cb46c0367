// The producer warps of forward.cu, which fill the stages of A and B.
#pragma once

#include "forward_pipeline.cuh"

// One warp runs this. Each of its first `a_copies` lanes issues one of a stage's TMA loads.
__device__ __forceinline__ void produce_a(const TensorMap& a_map, const Tiling& tiling) {
  const unsigned lane = lane_index();
  const int first_source = Columns(tiling).slab * tiling.channels.slab_sources;
  PipelineA::State state;
  await_previous_kernel();
  for_each_tile(tiling, [&](const Tile& tile) {
    const Pixel start(tiling, tile.first_pixel + lane * (tiling.a_copy_bytes / ROW_BYTES));
    KTile k = KTile::first_of(tile);
#pragma unroll 1
    for (int load = 0; load < tile.a_loads(); ++load, state.advance(tiling.a_stages)) {
      Barrier& full = a_pipeline.full[state.stage];
      a_pipeline.producer_acquire(state);
      if (lane == 0) full.arrive_expecting(tiling.a_copies * tiling.a_copy_bytes);
      __syncwarp();
      if (lane < tiling.a_copies) {
        start.load_source(a_stage(tiling, state.stage) + lane * tiling.a_copy_bytes, a_map,
                          first_source + k.channel, HALO ? 0 : tile.y.offset(k.i),
                          HALO ? 0 : tile.x.offset(k.j), full);
      }
      HALO ? void(k.channel += row_channels) : k.advance(tile);
    }
  });
}

// Calls `visit(tap, channel, state)` for each K-tile of B, as they enter the pipeline.
template <class Visit>
__device__ __forceinline__ void for_each_b_tile(const Tiling& tiling, Visit visit) {
  PipelineB::State state;
  const auto visit_all = [&](const Tile& tile) {
    KTile k = KTile::first_of(tile);
#pragma unroll 1
    for (int left = tile.k_tiles(); left > 0; --left, k.advance(tile)) {
      visit(tile.tap_index(k.i, k.j), k.channel, state);
      state.advance(tiling.b_stages);
    }
  };
  tiling.b_is_resident() ? for_each_phase(tiling, 0, visit_all) : for_each_tile(tiling, visit_all);
}

// One thread runs this.
__device__ __forceinline__ void produce_b(const TensorMap& b_map, const Tiling& tiling) {
  const Columns columns(tiling);
  await_previous_kernel();
  for_each_b_tile(tiling, [&](int tap, int channel, PipelineB::State state) {
    const unsigned stage = b_stage(state.stage);
    Barrier& full = b_pipeline.full[state.stage];
    b_pipeline.producer_acquire(state);
    full.arrive_expecting(b_tile_bytes);
    if (is_data_gradient && !b_is_n_major) tap = taps - 1 - tap;  // B comes from flip.cu
    if constexpr (b_is_n_major) {
#pragma unroll
      for (int box = 0; box < b_tile_bytes / b_box_bytes; ++box) {
        const int column = columns.in_slab + box * (b_row_bytes / 2);
        tma_load(stage + box * b_box_bytes, b_map, {column, tap, channel, columns.slab}, full);
      }
    } else if constexpr (b_is_permuted) {
      const int k = tap * tiling.channels.sources + channel;
      tma_load(stage, b_map, {k, 0, 0, 0, columns.in_slab / quad_channels}, full);
    } else {
      tma_load(stage, b_map, {channel, tap, columns.in_slab, columns.slab}, full);
    }
  });
}

// With DIAGONAL the consumers run this once, in place of `produce_b`. Each tap has a stage, in
// which each of the slab's filters has one row of its square block: its weights, among zeros.
__device__ __forceinline__ void load_diagonal_b(const Element* weights, const Tiling& tiling) {
  constexpr int width = DIAGONAL ? DIAGONAL : 8, vector = width < 8 ? width : 8;
  constexpr int row_vectors = diagonal_side / vector;
  const Columns columns(tiling);
  weights += Index(columns.first) * taps * width;
  for (unsigned item = threadIdx.x; item < TILE_N * taps * row_vectors;
       item += 128 * tiling.consumers) {
    const unsigned column = item % row_vectors * vector, row = item / row_vectors;
    const unsigned tap = row % taps, filter = row / taps;
    const unsigned to = swizzled<b_row_bytes>(b_stage(tap) + filter * b_row_bytes + 2 * column);
    const bool exists = filter < columns.count && filter % diagonal_side / width == column / width;
    copy_async<vector, true>(shared_pointer<Element>(to),
                             weights + (exists ? row * width + column % width : 0), exists);
  }
  commit_copies();
  await_copies();
  fence_async_proxy();
}

// For 3xTF32, writes the small part of each weight: the bits that tensor cores drop from a float.
__device__ __forceinline__ void split_b_tf32(const Tiling& tiling) {
  constexpr int threads = TF32X3 ? 32 * tf32_split_warps : 1;
  constexpr int vectors = b_tile_bytes / 16 / threads;
  constexpr int batch = vectors <= 8 ? vectors : vectors % 8 == 0 ? 8 : vectors % 4 == 0 ? 4 : 2;
  for_each_b_tile(tiling, [&](int, int, PipelineB::State state) {
    float* weights = shared_pointer<float>(b_stage(state.stage)) + threadIdx.x % threads * 4;
    b_pipeline.consumer_wait(state);
#pragma unroll
    for (int first = 0; first < vectors; first += batch, weights += batch * threads * 4) {
      Vector<float, 4> values[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) values[i] = load<4>(weights + i * threads * 4);
#pragma unroll
      for (int i = 0; i < batch; ++i) {
#pragma unroll
        for (float& value : values[i].items) {
          value -= __uint_as_float(__float_as_uint(value) & 0xffffe000);
          value = __uint_as_float(round_to_tf32(value));
        }
        store(weights + b_tile_bytes / 4 + i * threads * 4, values[i]);
      }
    }
    fence_async_proxy();
    __syncwarp();
    if (lane_index() == 0) b_is_split[state.stage].arrive();
  });
}

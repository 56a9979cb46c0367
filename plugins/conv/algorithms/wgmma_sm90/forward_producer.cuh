// The producer warps of forward.cu, which fill the stages of A and B.
#pragma once

#include "forward_pipeline.cuh"

// One warp runs this. Each of its first `a_copies` lanes issues one of a stage's TMA loads.
__device__ __forceinline__ void produce_a(const TensorMap& a_map, const Tiling& tiling) {
  const unsigned lane = lane_index();
  PipelineA::State state;
  for_each_tile(tiling, [&](unsigned first_pixel) {
    const Pixel start(tiling, first_pixel + lane * (tiling.a_copy_bytes / ROW_BYTES));
#pragma unroll 1
    for (int count = 0; count < a_loads; ++count, state.advance()) {
      const int load = k_split_index() * a_loads + count;
      const int channel = load / a_loads_per_channel_set * row_channels;
      const int tap = load % a_loads_per_channel_set;
      Barrier& full = a_pipeline.full[state.stage];
      a_pipeline.producer_acquire(state);
      if (lane == 0) full.arrive_expecting(tiling.a_copies * tiling.a_copy_bytes);
      __syncwarp();
      if (lane < tiling.a_copies) {
        tma_load_im2col(a_stage(tiling, state.stage) + lane * tiling.a_copy_bytes, a_map,
                        {channel, start.left(), start.top(), start.image}, tap_x(tap), tap_y(tap),
                        full);
      }
    }
  });
}

// Calls `visit(k_tile, state)` for each K-tile of B, in the order that they enter the pipeline.
template <class Visit>
__device__ __forceinline__ void for_each_b_tile(const Tiling& tiling, Visit visit) {
  PipelineB::State state;
  const auto visit_all = [&](unsigned) {
#pragma unroll 1
    for (int k_tile = 0; k_tile < k_tiles; ++k_tile, state.advance(tiling.b_stages())) {
      visit(k_split_index() * k_tiles + k_tile, state);
    }
  };
  B_RESIDENT ? visit_all(0) : for_each_tile(tiling, visit_all);
}

// One thread runs this.
__device__ __forceinline__ void produce_b(const TensorMap& b_map, const Tiling& tiling) {
  for_each_b_tile(tiling, [&](int k_tile, PipelineB::State state) {
    const int k = k_tile % taps * in_channels + k_tile / taps * row_channels;
    Barrier& full = b_pipeline.full[state.stage];
    b_pipeline.producer_acquire(state);
    full.arrive_expecting(b_tile_bytes);
    tma_load(b_stage(state.stage), b_map, {k, 0, 0, 0, first_channel() / quad_channels}, full);
  });
}

// For 3xTF32, writes the small part of each weight: the bits that tensor cores drop from a float.
__device__ __forceinline__ void split_b_tf32(const Tiling& tiling) {
  constexpr int threads = TF32X3 ? 32 * tf32_split_warps : 1;
  constexpr int vectors = b_tile_bytes / 16 / threads, batch = vectors < 8 ? vectors : 8;
  for_each_b_tile(tiling, [&](int, PipelineB::State state) {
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

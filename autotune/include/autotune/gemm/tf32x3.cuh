// 3xTF32: each float32 is split into a big and a small TF32, and three MMAs keep all but the
// product of the small parts. An infinite input becomes a NaN, which the kernel must repair.
//
// Consumers split A in registers. Other warps split B in shared memory, once for all consumers.
#pragma once

#include <autotune/gemm/tile_mma.cuh>

namespace autotune::gemm {

// The bits of each float that tensor cores drop.
__device__ __forceinline__ Vector<float, 4> small_parts(Vector<float, 4> values) {
#pragma unroll
  for (float& value : values.items) {
    value -= __uint_as_float(__float_as_uint(value) & 0xffffe000);
    value = __uint_as_float(round_to_tf32(value));
  }
  return values;
}

// Writes the small part of each float of a tile, `tile_bytes` further on. All of `threads`
// consecutive threads must call this.
template <int tile_bytes, int threads>
__device__ __forceinline__ void write_small_parts(float* own) {
  constexpr int vectors = tile_bytes / 16 / threads;
  constexpr int batch = vectors <= 8 ? vectors : vectors % 8 == 0 ? 8 : vectors % 4 == 0 ? 4 : 2;
#pragma unroll
  for (int first = 0; first < vectors; first += batch, own += batch * threads * 4) {
    Vector<float, 4> values[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) values[i] = load<4>(own + i * threads * 4);
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      store(own + tile_bytes / 4 + i * threads * 4, small_parts(values[i]));
    }
  }
}

// The `warps` consecutive warps that split each stage of B. A consumer waits for them, in place of
// waiting for the pipeline.
template <int max_stages, int tile_bytes, int warps>
struct Tf32Splitter {
  Barrier done[max_stages];

  __device__ __forceinline__ void init(int stage) { done[stage].init(warps); }

  __device__ __forceinline__ void split(Pipeline<max_stages>& pipeline, PipelineState state,
                                        unsigned address) {
    float* own = shared_pointer<float>(address) + threadIdx.x % (32 * warps) * 4;
    pipeline.consumer_wait(state);
    write_small_parts<tile_bytes, 32 * warps>(own);
    fence_async_proxy();
    __syncwarp();
    if (lane_index() == 0) done[state.stage].arrive();
  }

  __device__ __forceinline__ void consumer_wait(PipelineState state) {
    done[state.stage].wait(state.parity);
  }
};

// A tile MMA for K-major tiles. It always accumulates, so the accumulators must start as numbers.
// It waits for its MMAs, while other consumers keep the tensor cores busy.
template <int k_steps>
struct Tf32x3Mma {
  static constexpr bool is_async = false;
  const int warp_row = threadIdx.x / 32 % 4 * 16;

  template <int m64_tiles, int count, int row_bytes, class B>
  __device__ __forceinline__ void issue(float (&acc)[m64_tiles][count],
                                        const KMajorTile<row_bytes>& a, const B& b, bool) const {
#pragma unroll
    for (int m = 0; m < m64_tiles; ++m)
      add(acc[m], KMajorTile<row_bytes>{a.address + m * 64 * row_bytes}, b);
  }

 private:
  // Each K-tile starts from zero and is added outside the tensor cores, which round toward zero.
  template <int count, class A, class B>
  __device__ __forceinline__ void add(float (&total)[count], const A& a, const B& b) const {
    FragmentA a_big[k_steps], a_small[k_steps];
#pragma unroll
    for (int step = 0; step < k_steps; ++step) a_big[step] = a.load_fragment(warp_row, step);
    split_tf32(a_big, a_small);
    fence_registers(a_big), fence_registers(a_small);

    constexpr int small = 2 * count;  // B's small parts lie where its next columns would
    const auto b_at = b.descriptors();
    float part[count];
    warpgroup_arrive();
#pragma unroll
    for (int step = 0; step < k_steps; ++step) {
      const auto b_small = b_at(small, 0);
      wgmma<float>(part, a_small[step], b_at(0, step), step > 0);
      wgmma<float>(part, a_big[step], b_small + 2 * step);
    }
#pragma unroll
    for (int step = 0; step < k_steps; ++step) {
      wgmma<float>(part, a_big[step], b_at(0, step));
    }
    warpgroup_commit();
    warpgroup_wait<0>();
    fence_registers(part);
#pragma unroll
    for (int i = 0; i < count; ++i) total[i] += part[i];
  }
};

}  // namespace autotune::gemm

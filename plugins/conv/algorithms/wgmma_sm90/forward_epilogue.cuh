// The epilogue of forward.cu: a consumer thread writes its accumulators straight from registers.
//
// A thread has 2 * M_BLOCKS rows of the tile. In each it has one vector of `out_vector` channels in
// every `quad_channels` columns.
#pragma once

#include <autotune/cluster.cuh>

#include "../../common/simt_mma.cuh"
#include "forward_mainloop.cuh"

struct Consumer : Mainloop {
  Vector<Element, out_vector> held_residual[2 * M_BLOCKS][TILE_N / quad_channels];

  __device__ __forceinline__ AffineTable<TILE_N> affine() const {
    return {operands, first_channel(), out_channels};
  }

  __device__ __forceinline__ void prepare_batch_norm() const {
    if (!BATCH_NORM) return;
    affine().fill(128 * CONSUMERS);
    sync_consumers<128 * CONSUMERS>();
  }

  // Finds the output pixel of one of the thread's rows. Returns false for a row that has none.
  __device__ __forceinline__ bool locate_pixel(unsigned first_pixel, int row, Index& pixel) const {
    const unsigned number =
        first_pixel + first_row + row / 2 * 64 + warp_row + row % 2 * 8 + lane_index() / 4;
    const Pixel at(tiling, number);
    pixel = HALO ? at.in_output(shape) : number;
    return number < tiling.pixels &&
           (!HALO || at.x < shape.out_size[1] && at.y < shape.out_size[0]);
  }

  // Finds the first channel of the thread's vector in the `quad_channels` columns from `column` on.
  // Returns false for a vector past the last channel.
  static __device__ __forceinline__ bool locate_channel(int column, int& channel) {
    channel = first_channel() + column + lane_index() % 4 * out_vector;
    return out_channels % TILE_N == 0 || channel < out_channels;
  }

  __device__ __forceinline__ float& at(int row, int column, int i) {
    return acc[row / 2][column / 2 + i / 2 * 4 + row % 2 * 2 + i % 2];
  }

  // Loads the residual, into the accumulators or into `held_residual`. Here, before the mainloop,
  // no store or branch separates those loads, so they overlap. 3xTF32 needs its accumulators
  // zeroed.
  __device__ __forceinline__ void begin_tile(unsigned first_pixel) {
    constexpr bool sets_accumulators = starts_as_residual || TF32X3;
    if (!sets_accumulators && !HOLD_RESIDUAL) return;
#pragma unroll
    for (int row = 0; row < 2 * M_BLOCKS; ++row) {
      Index pixel;
      if (!locate_pixel(first_pixel, row, pixel)) pixel = 0;
#pragma unroll
      for (int column = 0; column < TILE_N; column += quad_channels) {
        int channel;
        if (!locate_channel(column, channel)) channel = 0;
        Vector<Element, out_vector> residual = {};
        if (HOLD_RESIDUAL || starts_as_residual && k_split_index() == 0) {
          residual = load<out_vector>(operands.residual + Index(pixel * out_channels + channel));
        }
        if (HOLD_RESIDUAL) held_residual[row][column / quad_channels] = residual;
        if (!sets_accumulators) continue;
#pragma unroll
        for (int i = 0; i < out_vector; ++i)
          at(row, column, i) = HOLD_RESIDUAL ? 0.f : float(residual[i]);
      }
    }
    if (sets_accumulators && !TF32X3) fence_registers(acc);
  }

  // The blocks of a K-split take turns at a thread's vectors. Each reduces and writes its own.
  static __device__ __forceinline__ bool owns(int row, int column) {
    return (row * TILE_N + column) / quad_channels % K_SPLITS == k_split_index();
  }

  // Every block of the cluster stores its accumulators in its reduction buffer, four to a place and
  // thread by thread. It then adds up the vectors that it owns from all of the buffers.
  __device__ __forceinline__ void reduce_k_splits() {
    float* buffer = shared_pointer<float>(a_stage(tiling, A_STAGES)) + 4 * threadIdx.x;
    const auto for_each_float4 = [&](auto visit) {
#pragma unroll
      for (int place = 0; place < M_BLOCKS * TILE_N / 8; ++place) {
        const int row = place / (TILE_N / 16), in_row = place % (TILE_N / 16) * 4;
        visit(buffer + place * 4 * 128 * CONSUMERS, row, in_row / out_vector * quad_channels,
              in_row % out_vector);
      }
    };
    for_each_float4([&](float* place, int row, int column, int first) {
      Vector<float, 4> partial;
#pragma unroll
      for (int i = 0; i < 4; ++i) partial[i] = at(row, column, first + i);
      store(place, partial);
    });
    sync_cluster();
    for_each_float4([&](float* place, int row, int column, int first) {
      if (!owns(row, column)) return;
      auto total = load<4>(in_block(0, place));
#pragma unroll
      for (int rank = 1; rank < K_SPLITS; ++rank) add_to(total, load<4>(in_block(rank, place)));
#pragma unroll
      for (int i = 0; i < 4; ++i) at(row, column, first + i) = total[i];
    });
  }

  __device__ __forceinline__ void epilogue(unsigned first_pixel) {
    float checksum = 0;
#pragma unroll
    for (int row = 0; row < 2 * M_BLOCKS; ++row) {
      Index pixel;
      if (!locate_pixel(first_pixel, row, pixel)) continue;
#pragma unroll
      for (int column = 0; column < TILE_N; column += quad_channels) {
        int channel;
        if (!locate_channel(column, channel) || !owns(row, column)) continue;
        Vector<float, out_vector> values;
#pragma unroll
        for (int i = 0; i < out_vector; ++i) checksum += values[i] = at(row, column, i);
        affine().at<out_vector>(channel).apply(values);
        const Index offset = pixel * out_channels + channel;
        if (RESIDUAL && !starts_as_residual) {
          const auto& held = held_residual[row][column / quad_channels];
          add_to(values, convert<float>(
                             HOLD_RESIDUAL ? held : load<out_vector>(operands.residual + offset)));
        }
        store(operands.out + offset, activate_and_round(values, operands.negative_slope));
      }
    }
    if (needs_recompute(checksum)) recompute(first_pixel);
  }

  // Writes all of the thread's outputs again, from plain multiply-adds.
  __device__ __forceinline__ void recompute(unsigned first_pixel) const {
    const Gemm gemm(operands, shape, 0, 0);
#pragma unroll 1
    for (int item = 0; item < M_BLOCKS * TILE_N / 2; ++item) {
      const int row = item / (TILE_N / 4),
                column = item % (TILE_N / 4) / out_vector * quad_channels;
      Index pixel;
      int channel;
      if (!locate_pixel(first_pixel, row, pixel) || !locate_channel(column, channel) ||
          !owns(row, column))
        continue;
      channel += item % out_vector;
      const float sum = simt_dot(gemm, pixel, channel, {0, gemm.k});
      Epilogue<1>(operands, channel).write(pixel * out_channels + channel, {sum});
    }
  }
};

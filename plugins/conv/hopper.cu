// The forward pass on Hopper: wgmma, fed by the tensor memory accelerator.
//
// Blocks persist, and take tiles of TILE_N output channels by TEAMS * BANDS * 64 pixels in turn.
// Each of TEAMS warpgroups multiplies BANDS bands of 64 pixels. One more warp fills a ring of
// PIXEL_STAGES buffers with inputs, and another a ring of up to WEIGHT_STAGES with weights,
// ROW_BYTES of channels at a time. With WEIGHTS_STAY they all fit in their ring, and are fetched
// once for all of a block's tiles.
//
// With HALO, pixels are numbered through the padded images, where each row's left padding is also
// the right padding of the row before. Every tap is then the same buffer a fixed number of pixels
// later, so an input is fetched once, not once for each tap. Sums that fall on padding are dropped.
//
// With TRIPLE, float32 takes the three products of tensor_core.cuh. Teams split their inputs in
// registers, and two more warps split the weights in shared memory.
//
// A cluster of SPLIT blocks may share one tile's depth. Each then totals and writes some runs.
#include <autotune/cluster.cuh>

#include "hopper_feed.cuh"
#include "sums.cuh"

constexpr int steps = ROW_BYTES / 32;

struct Team {
  const Operands& operands;
  const Shape& shape;
  const Tiling& tiling;
  const int first_row = threadIdx.x / 128 * BANDS * 64, warp_row = threadIdx.x / 32 % 4 * 16;
  float sums[BANDS][TILE_N / 2];
  PixelRing::Turn pixels;
  WeightRing::Turn weights;

  // A lane has 2 * BANDS rows of the tile. Gives one's output pixel, and says whether it has any.
  __device__ __forceinline__ bool locate(unsigned first, int row, Index& pixel) const {
    const unsigned number =
        first + first_row + row / 2 * 64 + warp_row + row % 2 * 8 + lane_index() / 4;
    const Pixel at(tiling, number);
    pixel = HALO ? at.in_output(shape) : number;
    return number < tiling.pixels &&
           (!HALO || at.x < shape.out_size[1] && at.y < shape.out_size[0]);
  }

  // The same for the run of channels that the lane has in the quad's runs from `column` on.
  static __device__ __forceinline__ bool locate(int column, int& channel) {
    channel = first_channel() + column + lane_index() % 4 * run;
    return out_channels % TILE_N == 0 || channel < out_channels;
  }

  __device__ __forceinline__ float& sum_at(int row, int column, int i) {
    return sums[row / 2][column / 2 + i / 2 * 4 + row % 2 * 2 + i % 2];
  }

  // The sums start as the residual: with no store or branch between them, its reads overlap.
  __device__ __forceinline__ void start(unsigned first) {
#pragma unroll
    for (int row = 0; row < 2 * BANDS; ++row) {
      Index pixel;
      if (!locate(first, row, pixel)) pixel = 0;
#pragma unroll
      for (int column = 0; column < TILE_N; column += quad_run) {
        int channel;
        if (!locate(column, channel)) channel = 0;
        Vector<Element, run> residual = {};
        if (RESIDUAL && share_index() == 0) {
          residual = load<run>(operands.residual + Index(pixel * out_channels + channel));
        }
#pragma unroll
        for (int i = 0; i < run; ++i) sum_at(row, column, i) = residual[i];
      }
    }
    if (!TRIPLE) pin(sums);
  }

  __device__ __forceinline__ unsigned rows_under(int tap) const {
    const unsigned row = first_row + tap_y(tap) * tiling.across.value + tap_x(tap);
    return pixel_buffer(tiling, pixels.stage) + row * ROW_BYTES;
  }

  // A buffer is released one slice late, so that the tensor cores always have a slice queued.
  __device__ __forceinline__ void multiply() {
    unsigned used_pixels, used_weights;
#pragma unroll 1
    for (int fetch = 0; fetch < fetches; ++fetch) {
      pixel_ring.await_data(pixels);
#pragma unroll
      for (int tap = 0; tap < taps_a_fetch; ++tap) {
        const bool later = fetch > 0 || tap > 0;
        weight_ring.await_data(weights);
        add_slice(rows_under(tap), later || RESIDUAL);
        if (tap == 0 || !WEIGHTS_STAY) await_products<1>();
        if (later && tap == 0) pixel_ring.release(used_pixels);
        if (later && !WEIGHTS_STAY) weight_ring.release(used_weights);
        used_weights = weights.stage;
        weights.advance(tiling.weight_stages());
      }
      used_pixels = pixels.stage;
      pixels.advance();
    }
    await_products<0>();
    pixel_ring.release(used_pixels);
    WEIGHTS_STAY ? void(weights = {}) : weight_ring.release(used_weights);
    pin(sums);
  }

  __device__ __forceinline__ void add_slice(unsigned rows, bool accumulate) {
    const auto left = swizzled_rows<ROW_BYTES>(rows);
    const auto right = swizzled_rows<ROW_BYTES>(weight_buffer(weights.stage));
    begin_products();
#pragma unroll
    for (int step = 0; step < steps; ++step) {
#pragma unroll
      for (int band = 0; band < BANDS; ++band) {
        multiply_add<Element>(sums[band], left + band * 64 * ROW_BYTES / 16 + 2 * step,
                              right + 2 * step, accumulate || step > 0);
      }
    }
    commit_products();
  }

  // A team waits for each slice's products, while those of the others keep the tensor cores busy.
  __device__ __forceinline__ void multiply_thrice() {
#pragma unroll 1
    for (int fetch = 0; fetch < fetches; ++fetch, pixels.advance()) {
      pixel_ring.await_data(pixels);
#pragma unroll 1
      for (int tap = 0; tap < taps_a_fetch; ++tap, weights.advance(tiling.weight_stages())) {
        weights_split[weights.stage].await(weights.parity);
#pragma unroll
        for (int band = 0; band < BANDS; ++band) {
          add_slice_thrice(sums[band], rows_under(tap) + band * 64 * ROW_BYTES);
        }
        if (!WEIGHTS_STAY) weight_ring.release(weights.stage);
      }
      pixel_ring.release(pixels.stage);
    }
    if (WEIGHTS_STAY) weights = {};
  }

  __device__ __forceinline__ void add_slice_thrice(float (&totals)[TILE_N / 2], unsigned rows) {
    const int lane = lane_index();
    const unsigned row =
        swizzled<ROW_BYTES>(rows + (warp_row + lane % 16) * ROW_BYTES + lane / 16 * 16);
    LeftFragment lefts[steps], remainders[steps];
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      lefts[step] = load_matrices(in_shared_window<char>(row ^ 32 * step));
    }
    split_floats(lefts, remainders);
    pin(lefts), pin(remainders);

    const auto right = swizzled_rows<ROW_BYTES>(weight_buffer(weights.stage));
    float slice[TILE_N / 2];
    begin_products();
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      multiply_add<float>(slice, remainders[step], right + 2 * step, step > 0);
      multiply_add<float>(slice, lefts[step], right + weight_bytes / 16 + 2 * step);
    }
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      multiply_add<float>(slice, lefts[step], right + 2 * step);
    }
    commit_products();
    await_products<0>();
    pin(slice);
#pragma unroll
    for (int i = 0; i < TILE_N / 2; ++i) totals[i] += slice[i];
  }

  static __device__ __forceinline__ bool writes(int row, int column) {
    return (row * TILE_N + column) / quad_run % SPLIT == share_index();
  }

  // Sums change hands through a buffer after the others, in which each lane has places of its own.
  __device__ __forceinline__ void add_shares() {
    float* buffer = in_shared_window<float>(pixel_buffer(tiling, PIXEL_STAGES)) + 4 * threadIdx.x;
    const auto for_each_four = [&](auto visit) {
#pragma unroll
      for (int four = 0; four < BANDS * TILE_N / 8; ++four) {
        const int row = four / (TILE_N / 16), sum = four % (TILE_N / 16) * 4;
        visit(buffer + four * 4 * 128 * TEAMS, row, sum / run * quad_run, sum % run);
      }
    };
    for_each_four([&](float* place, int row, int column, int first) {
      Vector<float, 4> share;
#pragma unroll
      for (int i = 0; i < 4; ++i) share[i] = sum_at(row, column, first + i);
      store(place, share);
    });
    sync_cluster();
    for_each_four([&](float* place, int row, int column, int first) {
      if (!writes(row, column)) return;
      auto total = load<4>(in_block(0, place));
#pragma unroll
      for (int rank = 1; rank < SPLIT; ++rank) add_to(total, load<4>(in_block(rank, place)));
#pragma unroll
      for (int i = 0; i < 4; ++i) sum_at(row, column, first + i) = total[i];
    });
  }

  __device__ __forceinline__ void write(unsigned first) {
    float checksum = 0;
#pragma unroll
    for (int row = 0; row < 2 * BANDS; ++row) {
      Index pixel;
      if (!locate(first, row, pixel)) continue;
#pragma unroll
      for (int column = 0; column < TILE_N; column += quad_run) {
        int channel;
        if (!locate(column, channel) || !writes(row, column)) continue;
        Vector<float, run> values;
#pragma unroll
        for (int i = 0; i < run; ++i) checksum += values[i] = sum_at(row, column, i);
        if (BIAS) add_to(values, convert<Sum>(load<run>(operands.bias + channel)));
        store(operands.out + Index(pixel * out_channels + channel), finished(values));
      }
    }
    if (needs_repair(checksum)) repair(first);
  }

  __device__ __forceinline__ void repair(unsigned first) const {
    const Product product(operands, shape, 0, 0);
#pragma unroll 1
    for (int item = 0; item < BANDS * TILE_N / 2; ++item) {
      const int row = item / (TILE_N / 4), column = item % (TILE_N / 4) / run * quad_run;
      Index pixel;
      int channel;
      if (!locate(first, row, pixel) || !locate(column, channel) || !writes(row, column)) continue;
      channel += item % run;
      const float sum = plain_sum(product, pixel, channel, {0, product.depth});
      Epilogue<1>(operands, channel).write(pixel * out_channels + channel, {sum});
    }
  }
};

extern "C" __global__ void __launch_bounds__(32 * (4 * TEAMS + 2 + splitting_warps), RESIDENT)
    conv_hopper(const __grid_constant__ TensorMap images, const __grid_constant__ TensorMap weights,
                Operands operands, Shape shape, Tiling tiling) {
  const int helper = warp_index() - 4 * TEAMS;
  if (lane_index() == 0) {
    if (helper == 0) images.prefetch(), pixel_ring.start(4 * TEAMS);
    if (helper == 1) weights.prefetch(), weight_ring.start(4 * TEAMS, tiling.weight_stages());
    if (TRIPLE && helper == 2) {
      for (Barrier& split : weights_split) split.start(splitting_warps);
    }
  }
  publish_barriers();
  await_operands(operands, shape);

  if (helper < 0) {
    Team team{operands, shape, tiling};
    for_each_tile(tiling, [&](unsigned first) {
      if (RESIDUAL || TRIPLE) team.start(first);
      TRIPLE ? team.multiply_thrice() : team.multiply();
      if (SPLIT > 1) team.add_shares();
      team.write(first);
      __syncwarp();
    });
    if (SPLIT > 1) leave_cluster();
  } else if (helper == 0) {
    fetch_pixels(images, tiling);
  } else if (helper == 1) {
    if (lane_index() == 0) fetch_weights(weights, tiling);
  } else if (TRIPLE) {
    split_weights(tiling);
  }
}

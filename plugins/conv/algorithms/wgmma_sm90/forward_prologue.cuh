// The loader of A for a pointwise layer with a prologue. Each stage of A is followed by a table of
// the factors for its channels: the scales and then the shifts, or a gate for each of its samples.
// Both the table and the weights have zeros past the last channel.
#pragma once

#include <autotune/gemm/prologue_mma.cuh>

#include "../../common/prologue.cuh"
#include "forward_loaders.cuh"

constexpr unsigned shifts_offset = 256;  // the bytes from the scales to the shifts

// The factors for a fragment. Its words are two rows at one pair of channels, and then at the next.
struct FragmentFactors {
  Vector<Factor, 2> scales[4], shifts[4];

  __device__ __forceinline__ void operator()(FragmentA& words) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (GATED) {
        words[i] =
            multiply_pairs(words[i], reinterpret_cast<const unsigned&>(scales[i]), Element{});
      } else {
        auto& pair = reinterpret_cast<Vector<Element, 2>&>(words[i]);
        pair = prologue_of(pair, scales[i], shifts[i]);
      }
    }
  }

 private:
  // These round as `prologue_of` does, since a float holds such a product exactly.
  static __device__ __forceinline__ unsigned multiply_pairs(unsigned a, unsigned b, float16) {
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
  }
  static __device__ __forceinline__ unsigned multiply_pairs(unsigned a, unsigned b, bfloat16) {
    asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
  }
};

struct PrologueTile : gemm::KMajorTile<ROW_BYTES> {
  const Tiling& tiling;
  const Factor* table;
  unsigned first_pixel;  // the warpgroup's, counted from the start of the table's first sample

  __device__ __forceinline__ FragmentFactors prologue(unsigned first, int step) const {
    FragmentFactors factors;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const unsigned pixel = first_pixel + first + i % 2 * 8 + lane_index() / 4;
      const unsigned sample = GATED ? pixel / tiling.sample_pixels : 0;
      const Factor* row = table + (sample * row_channels + lane_index() % 4 * 2);
      const int channel = 16 * step + i / 2 * 8;
      factors.scales[i] = load<2>(row + channel);
      if (!GATED) factors.shifts[i] = load<2>(row + channel + shifts_offset / sizeof(Factor));
    }
    return factors;
  }
};

// Only the producer's has the maps.
struct PrologueLoader : SourceLoader {
  const TensorMap *scale_map = nullptr, *shift_map = nullptr;

  __device__ __forceinline__ unsigned load_bytes() const {
    return SourceLoader::load_bytes() + tiling.table_bytes;
  }
  __device__ __forceinline__ unsigned table(unsigned stage) const {
    return address(stage) + SourceLoader::load_bytes();
  }

  template <class Fill>
  __device__ __forceinline__ void for_each_stage(const Tile& tile, Fill fill) const {
    const int sample = GATED ? tile.first_pixel / tiling.sample_pixels : 0;
    int channel = KTile::first_of(tile).channel;
    SourceLoader::for_each_stage(tile, [&](auto load_source) {
      fill([&](unsigned stage, auto acquire) {
        load_source(stage, acquire);
        if (lane_index() == 0) {
          Barrier& full = pipeline().full[stage];
          tma_load(table(stage), *scale_map, {channel, sample}, full);
          if (!GATED) tma_load(table(stage) + shifts_offset, *shift_map, {channel, 0}, full);
        }
        channel += row_channels;
      });
    });
  }

  __device__ __forceinline__ PrologueTile tile(unsigned stage, const Tile& tile,
                                               const KTile& k) const {
    unsigned sample = tile.first_pixel;
    const unsigned in_sample = take_coordinate(sample, tiling.sample_pixels);
    return {SourceLoader::tile(stage, tile, k), tiling, gemm::shared_pointer<Factor>(table(stage)),
            in_sample + first_row};
  }
};

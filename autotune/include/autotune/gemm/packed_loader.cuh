// A loader for multistage.cuh, for a matrix whose rows are too narrow or too odd for wide copies.
//
// The rows must have no gaps between them, and the tile must cover their whole `width`. A K-tile is
// then one run of memory, which is copied as it is, `vector` elements at a time. Lanes pick their
// fragments out of it with plain loads.
#pragma once

#include <autotune/divide.cuh>
#include <autotune/gemm/multistage.cuh>

namespace autotune::gemm {

// `Operand` has `k_major`, `data`, and the `size` of its M or N.
template <class Config, class Operand, bool is_a, int vector, int width>
class PackedLoader {
  using Element = typename Config::Element;
  using Index = typename Config::Index;

  static constexpr bool k_major = Operand::k_major;
  static constexpr int size_mn = is_a ? Config::tile_m : Config::tile_n, tile_k = tile_k_of<Config>;
  static constexpr int height = k_major ? size_mn : tile_k, elements = height * width;
  static constexpr int mn_stride = k_major ? width : 1, k_stride = k_major ? 1 : width;
  static constexpr int per_word = 4 / sizeof(Element);

 public:
  // Lanes past M or N read on into the next row, and so past the last. Their results are dropped.
  static constexpr int bytes =
      ceil_div((elements + !k_major * size_mn) * sizeof(Element), 128) * 128;

  __device__ __forceinline__ PackedLoader(const Operand& operand, Index first)
      : operand(operand), first_mn(first) {}

  __device__ __forceinline__ void load_async(unsigned base, Index k, Index k_end) const {
    const Index first = k_major ? first_mn : k, end = k_major ? operand.size : k_end;
    const int present = min(end - first, Index(height)) * width;
    const unsigned own =
        threadIdx.x % threads_of<Config> * vector;  // The compiler learns its bound.
    const Element* from = operand.data + first * width + own;
    Element* to = shared_at<Element>(base) + own;
#pragma unroll
    for (int step = 0; step < elements; step += threads_of<Config> * vector) {
      const int element = step + own;
      if (element < elements) copy_async<vector>(to + step, from + step, element < present);
    }
  }

  struct Origin {
    const Element* element;
    int k;
  };

  static __device__ __forceinline__ Origin lane_origin(unsigned base, int mn, int k) {
    mn += lane_index() / 4, k += lane_index() % 4 * per_word;
    return {shared_at<Element>(base) + mn * mn_stride + k * k_stride, k};
  }

  static __device__ __forceinline__ Vector<unsigned, 4> fragment(Origin origin, int mn, int k) {
    constexpr int together = k_major && width % per_word == 0 ? per_word : 1;
    using Unit = typename Word<together * sizeof(Element)>::type;
    Vector<unsigned, 4> words = {};
#pragma unroll
    for (int w = 0; w < 4; ++w) {
      const Quarter part = quarter<Element, is_a>(w);
#pragma unroll
      for (int i = 0; i < per_word; i += together) {
        const int along_k = k + part.k + i;
        if (k_major ? origin.k + along_k >= width : mn + part.mn >= width) continue;
        const Element* at = origin.element + (mn + part.mn) * mn_stride + along_k * k_stride;
        words[w] |= unsigned(*reinterpret_cast<const Unit*>(at)) << 16 * i;
      }
    }
    return words;
  }

 private:
  const Operand& operand;
  const Index first_mn;
};

}  // namespace autotune::gemm

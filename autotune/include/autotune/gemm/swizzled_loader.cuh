// The usual loader for multistage.cuh. A K-tile keeps the major axis that it has in global memory.
//
// `Operand` is a view of A or B, with:
//   k_major                whether neighbours along K are adjacent
//   data                   its pointer
//   along_mn(i), along_k(k)  each gives a coordinate, and their members `offset` add up to the
//                          element's. So a loop can hoist either one.
//   has(mn, k)             whether there is an element at two coordinates. Others load as zeros.
#pragma once

#include <autotune/divide.cuh>
#include <autotune/gemm/multistage.cuh>
#include <autotune/opaque.cuh>

namespace autotune::gemm {

// One copy takes `vector` elements, and goes through the L1 if it is `cached`.
template <class Config, class Operand, bool is_a, int vector, bool cached = false>
class SwizzledLoader {
  using Element = typename Config::Element;
  using Index = typename Config::Index;
  using Coordinate = decltype(static_cast<const Operand*>(nullptr)->along_k(0));

  static constexpr bool k_major = Operand::k_major;
  static constexpr int size_mn = is_a ? Config::tile_m : Config::tile_n, tile_k = tile_k_of<Config>;
  static constexpr int height = k_major ? size_mn : tile_k, width = k_major ? tile_k : size_mn;
  static constexpr bool uses_ldmatrix = sizeof(Element) <= (k_major ? 4 : 2);
  static constexpr int row_bytes = width * sizeof(Element);
  static constexpr int rows_per_pass = threads_of<Config> / (width / vector);
  static constexpr int passes = ceil_div(height, rows_per_pass);

 public:
  static constexpr int bytes = height * row_bytes;

  // The tile starts at `first` along M or N. Rows of A and columns of B from `count` on repeat
  // earlier ones, and their results must be dropped.
  __device__ __forceinline__ SwizzledLoader(const Operand& operand, Index first,
                                            Index count = ~Index(0))
      : operand(operand) {
    if constexpr (k_major) {
#pragma unroll
      for (int i = 0; i < passes; ++i) {
        coordinates[i] =
            with_opaque_offset(operand.along_mn(min(first + row + i * rows_per_pass, count - 1)));
      }
    } else {
      coordinates[0] = with_opaque_offset(operand.along_mn(min(first + column, count - vector)));
    }
  }

  __device__ __forceinline__ void load_async(unsigned base, Index first, Index end) const {
    if (height < rows_per_pass && row >= height) return;
    const unsigned to = opaque(base + byte_of(row, column));
    Coordinate along_k;
#pragma unroll
    for (int i = 0; i < passes; ++i) {
      const Index k = first + (k_major ? column : row + i * rows_per_pass);
      if (i == 0 || !k_major) along_k = with_opaque_offset(operand.along_k(k));
      const Coordinate& mn = coordinates[k_major ? i : 0];
      const bool within_k = Config::k_multiple % tile_k == 0 || k < end;
      copy_async<vector, cached>(offset_from(to, i * rows_per_pass, 0),
                                 operand.data + Index(mn.offset + along_k.offset),
                                 within_k & operand.has(mn, along_k));
    }
  }

  static __device__ __forceinline__ unsigned lane_origin(unsigned base, int mn, int k) {
    const int lane = lane_index();
    const Quarter part = quarter<Element, is_a>(lane / 8);
    const unsigned byte = !uses_ldmatrix ? byte_at(mn + lane / 4, k + lane % 4)
                          : k_major      ? byte_of(mn + part.mn + lane % 8, k + part.k)
                                         : byte_of(k + part.k + lane % 8, mn + part.mn);
    return opaque(base + byte);
  }

  static __device__ __forceinline__ Vector<unsigned, 4> fragment(unsigned from, int mn, int k) {
    const auto at = [&](int mn, int k) {
      return k_major ? offset_from(from, mn, k) : offset_from(from, k, mn);
    };
    if (uses_ldmatrix) return load_matrices<!k_major>(at(mn, k));
    Vector<unsigned, 4> words;
    constexpr int count = sizeof(Element) == 8 ? 2 : 1;  // the words in an element
#pragma unroll
    for (int w = 0; w < 4; w += count) {
      const Quarter part = count == 2 ? Quarter{4 * w, 0} : quarter<Element, is_a>(w);
      store(&words[w], load<count>(reinterpret_cast<unsigned*>(at(mn + part.mn, k + part.k))));
    }
    return words;
  }

 private:
  static __device__ __forceinline__ Coordinate with_opaque_offset(Coordinate coordinate) {
    coordinate.offset = opaque(coordinate.offset);
    return coordinate;
  }

  // The swizzled byte offset of an element. Chunks of a row trade places by the row's number, so
  // that the rows that a warp reads together are in different banks. Padding would slow the copies.
  static __device__ __forceinline__ unsigned byte_of(unsigned row, unsigned column) {
    constexpr int chunk = uses_ldmatrix ? 16 : 32;
    constexpr int chunks = (row_bytes < 128 ? row_bytes : 128) / chunk;
    const unsigned swap = row / ceil_div(128, row_bytes) % chunks;
    return row * row_bytes + (column * sizeof(Element) ^ swap * chunk);
  }

  static __device__ __forceinline__ unsigned byte_at(int mn, int k) {
    return k_major ? byte_of(mn, k) : byte_of(k, mn);
  }

  // The element `rows` and `columns` past the one at `byte`. Adding them must cause no carry.
  static __device__ __forceinline__ Element* offset_from(unsigned byte, int rows, int columns) {
    const unsigned step = byte_of(rows, columns);
    return shared_at<Element>(byte ^ step % 128) + step / 128 * (128 / sizeof(Element));
  }

  const Operand& operand;
  const int row = threadIdx.x / (width / vector), column = threadIdx.x % (width / vector) * vector;
  Coordinate coordinates[k_major ? passes : 1];
};

}  // namespace autotune::gemm

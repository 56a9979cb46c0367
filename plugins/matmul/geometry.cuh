// A batch of products C[M, N] = A[M, K] B[K, N], as the kernels see it. geometry.py supplies the
// macros and `Shape`. All sizes are arguments, so a new size costs no compile.
#pragma once

#include "../common/simt.cuh"

struct Strides {
  Index batch[BATCH_AXES], pitch;
};

struct Shape {
  Index m, n, k, count;
  Strides a, b;
  Divisor batch[BATCH_AXES];
  unsigned a_prefetch_bytes, b_prefetch_bytes;  // for `await_operands`
};

struct Coordinate {
  Index offset;
  bool is_inside;
};

// A view of A or B, whose `size` is M or N. See <autotune/gemm/swizzled_loader.cuh>.
template <bool is_k_major>
struct Matrix {
  static constexpr bool k_major = is_k_major;
  const Element* data;
  Index pitch, size;

  __device__ Coordinate along_mn(Index i) const { return {k_major ? i * pitch : i, i < size}; }
  __device__ Coordinate along_k(Index k) const { return {k_major ? k : k * pitch, true}; }
  __device__ bool has(const Coordinate& mn, const Coordinate&) const { return mn.is_inside; }
  __device__ const Element* at(Index mn, Index k) const {
    return data + Index(along_mn(mn).offset + along_k(k).offset);
  }
};

// One product of the batch.
struct Gemm {
  Matrix<A_K_MAJOR> a;
  Matrix<B_K_MAJOR> b;
  Index m, n, k;
  Index origin;  // the offset of C in the output

  __device__ __forceinline__ Gemm(const Operands& operands, const Shape& shape, Index item)
      : a{operands.a, shape.a.pitch, shape.m},
        b{operands.b, shape.b.pitch, shape.n},
        m(shape.m),
        n(shape.n),
        k(shape.k),
        origin(item * m * n) {
#pragma unroll
    for (int axis = BATCH_AXES - 1; axis >= 0; --axis) {
      const Index at = axis ? take_coordinate(item, shape.batch[axis]) : item;
      a.data += at * shape.a.batch[axis];
      b.data += at * shape.b.batch[axis];
    }
  }

  __device__ __forceinline__ Index offset(Index row, Index column) const {
    return origin + row * n + column;
  }
};

// The tiles of one product. They are numbered down a `group` of rows at a time, so that the blocks
// that run together share their operands in the L2.
struct TileGrid {
  Divisor group, columns, groups;
};

// The last group may have rows past the edge.
struct TileIndex {
  Index item, row, column;

  __device__ __forceinline__ TileIndex(const TileGrid& grid, Index number) : item(number) {
    row = take_coordinate(item, grid.group);
    column = take_coordinate(item, grid.columns);
    row += Index(take_coordinate(item, grid.groups)) * grid.group.value;
  }
};

// An operand that the blocks go through in order, each taking about `share` of its bytes.
struct Stream {
  size_t bytes;
  unsigned share;
};

// Prefetches what a block that starts somewhat later will read, as `await_operands` does for the
// first ones. Memory then stays busy, however few loads the blocks have in flight.
struct Streams {
  Stream a, b;

  __device__ __forceinline__ void prefetch_ahead(const Operands& operands,
                                                 const Shape& shape) const {
    const auto prefetch_share = [](const Element* operand, Stream stream, unsigned lead) {
      const size_t first = lead + size_t(blockIdx.x) * stream.share;
      if (first >= stream.bytes) return;
      prefetch(reinterpret_cast<const char*>(operand) + first,
               min(size_t(stream.share), stream.bytes - first));
    };
    if (threadIdx.x > 0) return;
    prefetch_share(operands.a, a, shape.a_prefetch_bytes);
    prefetch_share(operands.b, b, shape.b_prefetch_bytes);
  }
};

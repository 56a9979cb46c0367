// The tiled algorithm: plain multiply-adds from shared memory, for any dtype on any device.
//
// A block of 16 by 16 threads computes one tile. Each K-tile waits in registers while the one
// before it is multiplied, and then goes to shared memory as [K, M] and [K, N] accumulators.
//
//   TILE_M, TILE_N  the block's tile
//   SPLIT_K         whether blocks along z divide K among them
#include "../geometry.cuh"

constexpr int side = 16, threads = side * side, tile_k = 64 / sizeof(Accumulator);
constexpr int vector = 16 / sizeof(Accumulator);

template <class Operand, int size>
struct OperandTile {
  static constexpr int loads = size * tile_k / threads, per_thread = size / side;
  using Shared = Accumulator[tile_k][size + vector];  // The padding spreads a transposing store.

  const Operand& operand;
  Index first;
  Element held[loads];

  // Where a thread's i-th load is in the tile. A warp's loads are neighbours in global memory.
  static __device__ __forceinline__ int mn_of(int i) {
    return Operand::k_major ? threadIdx.x / tile_k + i * (threads / tile_k) : threadIdx.x % size;
  }
  static __device__ __forceinline__ int k_of(int i) {
    return Operand::k_major ? threadIdx.x % tile_k : threadIdx.x / size + i * (threads / size);
  }

  __device__ __forceinline__ void fetch(Index k, Index end) {
#pragma unroll
    for (int i = 0; i < loads; ++i) {
      const bool exists = first + mn_of(i) < operand.size && k + k_of(i) < end;
      held[i] = exists ? *operand.at(first + mn_of(i), k + k_of(i)) : Element{};
    }
  }

  __device__ __forceinline__ void share(Shared& shared) const {
#pragma unroll
    for (int i = 0; i < loads; ++i) shared[k_of(i)][mn_of(i)] = held[i];
  }
};

// The i-th row or column of a thread. Its vectors are spread so that a warp's loads are adjacent.
__device__ __forceinline__ int place_of(int thread, int i) {
  return (i / vector * side + thread) * vector + i % vector;
}

template <int count>
__device__ __forceinline__ Vector<Accumulator, count> load_own(const Accumulator* row, int thread) {
  Vector<Accumulator, count> values;
#pragma unroll
  for (int i = 0; i < count; i += vector) {
    store(&values[i], load<vector>(row + place_of(thread, i)));
  }
  return values;
}

extern "C" __global__ void __launch_bounds__(threads, 2)
    matmul_tiled(Operands operands, Shape shape, Partials partials, TileGrid grid) {
  using A = OperandTile<decltype(Gemm::a), TILE_M>;
  using B = OperandTile<decltype(Gemm::b), TILE_N>;
  using Row = Vector<Accumulator, B::per_thread>;
  __shared__ __align__(16) A::Shared a_shared;
  __shared__ __align__(16) B::Shared b_shared;

  const TileIndex tile(grid, blockIdx.x);
  const Gemm gemm(operands, shape, tile.item);
  const Range k_range = split_k_range<SPLIT_K, tile_k>(gemm.k);
  A a{gemm.a, tile.row * TILE_M};
  B b{gemm.b, tile.column * TILE_N};
  // A warp is 4 by 8 threads, which reads the least shared memory.
  const int y = threadIdx.x / 64 * 4 + threadIdx.x / 8 % 4;
  const int x = threadIdx.x / 32 % 2 * 8 + threadIdx.x % 8;
  await_operands(operands, shape);
  if (a.first >= gemm.m) return;

  Row acc[A::per_thread] = {};
  a.fetch(k_range.first, k_range.end), b.fetch(k_range.first, k_range.end);
  // Adding in chunks keeps a long float32 sum's rounding error small.
  constexpr bool is_chunked = sizeof(Accumulator) == 4;
#pragma unroll 1
  for (Index k = k_range.first; k < k_range.end;) {
    Row chunk_acc[A::per_thread] = {};
    const Index chunk_end = min(k + 512, k_range.end);
#pragma unroll 1
    for (; k < chunk_end; k += tile_k) {
      __syncthreads();
      a.share(a_shared), b.share(b_shared);
      __syncthreads();
      a.fetch(k + tile_k, k_range.end), b.fetch(k + tile_k, k_range.end);
#pragma unroll
      for (int step = 0; step < tile_k; ++step) {
        const auto left = load_own<A::per_thread>(a_shared[step], y);
        const auto right = load_own<B::per_thread>(b_shared[step], x);
#pragma unroll
        for (int i = 0; i < A::per_thread; ++i) {
#pragma unroll
          for (int j = 0; j < B::per_thread; ++j) {
            (is_chunked ? chunk_acc : acc)[i][j] += left[i] * right[j];
          }
        }
      }
    }
#pragma unroll
    for (int i = 0; is_chunked && i < A::per_thread; ++i) add_to(acc[i], chunk_acc[i]);
  }

#pragma unroll
  for (int i = 0; i < A::per_thread; ++i) {
#pragma unroll
    for (int j = 0; j < B::per_thread; ++j) {
      const Index row = a.first + place_of(y, i), column = b.first + place_of(x, j);
      if (row >= gemm.m || column >= gemm.n) continue;
      write_result<SPLIT_K, 1>(operands, partials, gemm.offset(row, column), column, {acc[i][j]});
    }
  }
}

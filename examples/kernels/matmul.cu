// C = A B for row-major float matrices of m x k and k x n.
//
// A block of BLOCK_X x BLOCK_Y threads stages TILE_K columns of A and rows of B in shared memory at
// a time, and each thread accumulates THREAD_M x THREAD_N elements of C in registers.
//   VECTOR      floats in one load or store; it divides n, k and THREAD_N
//   PAD         floats added to each row of A's transposed tile, against bank conflicts
//   UNROLL      how many steps along k are unrolled
//   MIN_BLOCKS  how many blocks must fit a multiprocessor, which limits the registers
constexpr int THREADS = BLOCK_X * BLOCK_Y, UNROLLED_STEPS = UNROLL;
constexpr int TILE_M = BLOCK_Y * THREAD_M, TILE_N = BLOCK_X * THREAD_N;

struct alignas(4 * VECTOR) Floats {
  float at[VECTOR];
};

// Calls `store(row, column, floats)` for a tile of a matrix, with zeros beyond its edges.
template <int ROWS, int COLUMNS, class Store>
__device__ void load_tile(const float* matrix, int rows, int columns, int top, int left,
                          Store store) {
#pragma unroll
  for (int first = 0; first < ROWS * COLUMNS; first += THREADS * VECTOR) {
    const int i = first + (threadIdx.y * BLOCK_X + threadIdx.x) * VECTOR;
    const int row = i / COLUMNS, column = i % COLUMNS;
    if (row >= ROWS) break;
    Floats floats = {};
    if (top + row < rows && left + column < columns) {
      floats = *reinterpret_cast<const Floats*>(matrix + (top + row) * columns + left + column);
    }
    store(row, column, floats);
  }
}

__global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
    matmul(const float* a, const float* b, float* c, int m, int n, int k) {
  __shared__ float a_tile[TILE_K][TILE_M + PAD];
  __shared__ Floats b_tile[TILE_K][TILE_N / VECTOR];
  const int top = blockIdx.y * TILE_M, left = blockIdx.x * TILE_N;
  Floats sums[THREAD_M][THREAD_N / VECTOR] = {};

  for (int start = 0; start < k; start += TILE_K) {
    load_tile<TILE_M, TILE_K>(a, m, k, top, start, [&](int row, int column, Floats floats) {
      for (int v = 0; v < VECTOR; ++v) a_tile[column + v][row] = floats.at[v];
    });
    load_tile<TILE_K, TILE_N>(b, k, n, start, left, [&](int row, int column, Floats floats) {
      b_tile[row][column / VECTOR] = floats;
    });
    __syncthreads();
#pragma unroll UNROLLED_STEPS
    for (int step = 0; step < TILE_K; ++step) {
#pragma unroll
      for (int x = 0; x < THREAD_N / VECTOR; ++x) {
        const Floats from_b = b_tile[step][x * BLOCK_X + threadIdx.x];
#pragma unroll
        for (int y = 0; y < THREAD_M; ++y) {
          const float from_a = a_tile[step][threadIdx.y * THREAD_M + y];
          for (int v = 0; v < VECTOR; ++v) sums[y][x].at[v] += from_a * from_b.at[v];
        }
      }
    }
    __syncthreads();
  }

#pragma unroll
  for (int y = 0; y < THREAD_M; ++y) {
#pragma unroll
    for (int x = 0; x < THREAD_N / VECTOR; ++x) {
      const int row = top + threadIdx.y * THREAD_M + y;
      const int column = left + (x * BLOCK_X + threadIdx.x) * VECTOR;
      if (row < m && column < n) *reinterpret_cast<Floats*>(c + row * n + column) = sums[y][x];
    }
  }
}

// A 7 x 7 weighted sum around each pixel of a row-major image, whose edge pixels repeat outwards.
//
// A block has BLOCK_X x BLOCK_Y threads, and each thread sums TILE_X columns of TILE_Y rows.
//   ADJACENT    a thread's columns are neighbours, and not BLOCK_X apart
//   SHARED      the block first copies its pixels to shared memory, in rows longer by PAD
//   READ_ONLY   pixels are loaded through the read-only cache
//   UNROLL      how many rows of taps are unrolled
//   MIN_BLOCKS  how many blocks must fit a multiprocessor, which limits the registers
constexpr int RADIUS = 3, SIDE = 2 * RADIUS + 1, THREADS = BLOCK_X * BLOCK_Y;
constexpr int COLUMNS = BLOCK_X * TILE_X, ROWS = BLOCK_Y * TILE_Y, UNROLLED_ROWS = UNROLL;

__constant__ float taps[SIDE * SIDE];

__global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
    stencil(const float* image, float* result, int height, int width) {
  const int left = blockIdx.x * COLUMNS, top = blockIdx.y * ROWS;
  const int first_row = threadIdx.y * TILE_Y;
  auto column = [](int x) -> int {
    return ADJACENT ? threadIdx.x * TILE_X + x : threadIdx.x + x * BLOCK_X;
  };
  auto load = [&](int y, int x) {
    const int row = min(max(top + y - RADIUS, 0), height - 1);
    const float* pixel = image + row * width + min(max(left + x - RADIUS, 0), width - 1);
    return READ_ONLY ? __ldg(pixel) : *pixel;
  };

#if SHARED
  __shared__ float tile[ROWS + SIDE - 1][COLUMNS + SIDE - 1 + PAD];
  for (int y = threadIdx.y; y < ROWS + SIDE - 1; y += BLOCK_Y) {
    for (int x = threadIdx.x; x < COLUMNS + SIDE - 1; x += BLOCK_X) tile[y][x] = load(y, x);
  }
  __syncthreads();
  auto pixel = [&](int y, int x) { return tile[y][x]; };
#else
  auto pixel = load;
#endif

  float sums[TILE_Y][TILE_X] = {};
#pragma unroll UNROLLED_ROWS
  for (int dy = 0; dy < SIDE; ++dy) {
#pragma unroll
    for (int dx = 0; dx < SIDE; ++dx) {
#pragma unroll
      for (int i = 0; i < TILE_Y * TILE_X; ++i) {
        const int y = i / TILE_X, x = i % TILE_X;
        sums[y][x] += taps[dy * SIDE + dx] * pixel(first_row + y + dy, column(x) + dx);
      }
    }
  }

#pragma unroll
  for (int i = 0; i < TILE_Y * TILE_X; ++i) {
    const int y = top + first_row + i / TILE_X, x = left + column(i % TILE_X);
    if (y < height && x < width) result[y * width + x] = sums[i / TILE_X][i % TILE_X];
  }
}

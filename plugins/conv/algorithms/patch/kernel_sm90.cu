// The patch algorithm on sm_90, for 16-bit floats: wgmma reads the windows where they lie.
//
// A row of the input is cut into steps, each as long as the stride times the channels, and a step
// into chunks of 8 elements, the last padded with zeros. The window of the next output pixel starts
// one step later. So if the p-th chunks of a row's steps lie side by side in shared memory, then
// for 8 neighbouring outputs each chunk of K is 128 consecutive bytes, which is how wgmma reads an
// operand that has no swizzle. An MMA's 64 rows are 8 by 8 outputs, and nothing is unrolled.
//
// Shared memory holds the filters, cut in the same way, as [k_chunks, TILE_N]. Then each warpgroup
// has two patches as [planes, patch_height, step_chunks, PITCH], with a plane for each tap along a
// third axis. The warpgroups share only the filters. Each takes tiles in turn, and loads the next
// one's patch into registers during this one's MMAs.
//
//   TILE_HEIGHT, TILE_WIDTH  the output pixels of a tile: 8, by a multiple of 8
//   TILE_N                   the filters of a block
//   WARPGROUPS               the block's size
//   PITCH                    the steps in a row of a patch, padded to avoid bank conflicts
//   VECTOR, OUT_VECTOR       the elements in one load, and in one store
//   RESIDENT                 the blocks that must fit on a multiprocessor
#include <autotune/gemm/mainloop.cuh>

#include "tile.cuh"

constexpr int threads = 128 * WARPGROUPS, m64_tiles = TILE_WIDTH / 8;

constexpr Window window_z = axes > 2 ? window(0) : Window{1, 1, 0, 1};
constexpr int window_rows = window_z.kernel * window_y.kernel;
constexpr int patch_rows = window_z.kernel * patch_height;

constexpr int step_length = window_x.stride * in_channels;
constexpr int window_length = window_x.kernel * in_channels;
constexpr int used_length = step_length < window_length ? step_length : window_length;
constexpr int step_chunks = ceil_div(used_length, 8);
constexpr int window_steps = ceil_div(window_length, step_length);
constexpr int k_chunks = window_rows * step_chunks * window_steps;
constexpr int k_steps = ceil_div(k_chunks, 2);

constexpr int row_chunks = (TILE_WIDTH + window_steps - 1) * step_chunks;
constexpr int patch_chunks = patch_rows * row_chunks;
constexpr int filter_bytes = 32 * k_steps * TILE_N;
constexpr int patch_bytes = 16 * patch_rows * step_chunks * PITCH;

// The parts stay apart until they are stored, so that nothing waits for their loads.
struct Chunk {
  using Part = Word<2 * VECTOR>::type;
  Part parts[8 / VECTOR];

  // Loads the p-th chunk of the step at `first`, in a row of `length` elements at `row`.
  __device__ __forceinline__ void load(const Element* data, Index row, int length, int first,
                                       int p) {
    const Element* from = data + row + (first + 8 * p);
#pragma unroll
    for (int i = 0; i < 8; i += VECTOR) {
      const bool exists = 8 * p + i < used_length & within(first + 8 * p + i, length);
      parts[i / VECTOR] = exists ? *reinterpret_cast<const Part*>(from + i) : Part{};
    }
  }

  __device__ __forceinline__ void store(unsigned byte) const {
    uint4 packed;
    memcpy(&packed, parts, sizeof(packed));
    *shared_at<uint4>(byte) = packed;
  }
};

// A chunk of K: its row of the window, its place in a step, and its step.
struct KChunk {
  int y, p, step;

  __host__ __device__ constexpr KChunk(unsigned k)
      : y(k / window_steps / step_chunks),
        p(k / window_steps % step_chunks),
        step(k % window_steps) {}

  __host__ __device__ constexpr int patch_byte() const {
    const int row = y / window_y.kernel * patch_height + y % window_y.kernel * window_y.dilation;
    return 16 * ((row * step_chunks + p) * PITCH + step);
  }
};

// Neighbouring lanes take 4 filters by 8 chunks, which suits both the loads and the stores.
__device__ __forceinline__ void load_filters(const Element* weights, int first_channel) {
  constexpr int items = 2 * k_steps * TILE_N;
#pragma unroll 4
  for (int first = 0; first < items; first += threads) {
    const unsigned item = first + threadIdx.x, k = item / 4 % (2 * k_steps);
    const int column = item / (8 * k_steps) * 4 + item % 4;
    const int filter = first_channel + channel_of_column(column);
    const bool exists = item < items & filter < out_channels & k < k_chunks;
    const KChunk at(k);
    Chunk chunk;
    chunk.load(weights, (Index(filter) * window_rows + at.y) * window_length,
               exists ? window_length : 0, at.step * step_length, at.p);
    if (item < items) chunk.store(16 * (k * TILE_N + column));
  }
}

// A thread's share of a patch, on its way from global to shared memory.
struct PatchCopy {
  Chunk chunks[ceil_div(patch_chunks, 128)];

  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) {
#pragma unroll
    for (int first = 0; first < patch_chunks; first += 128) {
      const unsigned item = first + threadIdx.x % 128;
      visit(chunks[first / 128], item < patch_chunks, item / row_chunks,
            item % row_chunks / step_chunks, item % step_chunks);
    }
  }

  __device__ __forceinline__ void load(const Element* x, const Shape& shape,
                                       const TileOrigin& origin) {
    const int depth = axes > 2 ? shape.in_size[0] : 1, height = shape.in_size[axes - 2];
    const int length = shape.in_size[axes - 1] * in_channels;
    Index image = origin.image;
    const int front = axes > 2 ? take_coordinate(image, shape.grid[0]) * window_z.stride : 0;
    for_each([&](Chunk& chunk, bool exists, unsigned row, int step, int p) {
      const int plane = axes > 2 ? row / patch_height : 0;
      const int z = front - window_z.padding + plane * window_z.dilation;
      const int y = origin.y * window_y.stride - window_y.padding + row - plane * patch_height;
      exists &= within(z, depth) & within(y, height);
      chunk.load(x, ((image * depth + z) * height + y) * length, exists ? length : 0,
                 (origin.x + step) * step_length - window_x.padding * in_channels, p);
    });
  }

  __device__ __forceinline__ void store(unsigned patch) {
    for_each([&](Chunk& chunk, bool exists, int row, int step, int p) {
      if (exists) chunk.store(patch + 16 * ((row * step_chunks + p) * PITCH + step));
    });
  }
};

// A, as the windows that lie in a patch. 64 rows of it are 8 by 8 outputs.
struct WindowTile {
  static constexpr bool is_mn_major = false;
  unsigned address;

  __device__ __forceinline__ auto descriptors() const {
    return [this](int m, int step) {
      constexpr int next_row = 16 * window_y.stride * step_chunks * PITCH;
      // An odd last chunk is read twice, and meets zeros the second time.
      const int first = KChunk(2 * step).patch_byte();
      const int second = KChunk(min(2 * step + 1, k_chunks - 1)).patch_byte();
      return unswizzled_descriptor(address, second - first, next_row) + first / 16 + m / 8;
    };
  }
};

struct FilterTile {
  static constexpr bool is_mn_major = false;
  unsigned address;

  __device__ __forceinline__ auto descriptors() const {
    return [this](int n, int step) {
      return unswizzled_descriptor(address, 16 * TILE_N, 128) + 2 * step * TILE_N + n;
    };
  }
};

extern "C" __global__ void __launch_bounds__(threads, RESIDENT)
    conv_patch_wgmma(Operands operands, Shape shape, Tiles tiles) {
  const int warpgroup = warp_index() / 4;
  const TileWriter<2 * m64_tiles> writer{operands, shape, 0, int(blockIdx.y) * TILE_N};
  const auto pixel_of = [](int row) {
    return int(threadIdx.x / 32 % 4 * 2 + row % 2) * TILE_WIDTH + row / 2 * 8 +
           threadIdx.x % 32 / 4;
  };
  Index index = warpgroup * gridDim.x + blockIdx.x;
  PatchCopy copy;

  await_operands(operands, shape);
  if (index < tiles.count) copy.load(operands.a, shape, TileOrigin(tiles, index));
  load_filters(operands.b, writer.first_channel);
  writer.affine().fill(threads);
  fence_async_proxy();
  __syncthreads();

#pragma unroll 1
  for (int current = 0; index < tiles.count; current ^= 1) {
    const unsigned patch = filter_bytes + (2 * warpgroup + current) * patch_bytes;
    copy.store(patch);
    fence_async_proxy();
    const TileOrigin origin(tiles, index);
    index += WARPGROUPS * gridDim.x;
    if (index < tiles.count) copy.load(operands.a, shape, TileOrigin(tiles, index));
    // Past this barrier the patch is whole, and every warp is done with the other one.
    named_barrier_sync(1 + warpgroup, 128);
    float acc[m64_tiles][TILE_N / 2];
    const unsigned base = shared_window_offset(shared_at<char>(0));
    gemm::multiply<gemm::DenseMma<Element, k_steps>>(acc, WindowTile{base + patch},
                                                     FilterTile{base});
    const float checksum = writer.write(origin, pixel_of, [&](int row, int i) {
      return acc[row / 2][i / 2 * 4 + row % 2 * 2 + i % 2];
    });
    // An infinity beside a window meets a padding zero of the filter, and makes a false NaN.
    if (checksum != checksum) writer.recompute(origin, pixel_of);
    __syncwarp();
  }
}

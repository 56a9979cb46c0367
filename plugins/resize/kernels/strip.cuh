// Two passes in one block: down the source's columns into shared memory, and then across.
//
// Going down, a row is only a run of elements, so loads are wide and contiguous with any number of
// channels, and a warp's weights are all the same. Going across, a thread has one element of the
// destination in BATCH rows, which share its weights.
//
// A block has a strip: a tile of rows, by a piece of one image's width or by several narrow images
// side by side, by a slab of the channels.
//
// BACKWARD  whether the source is the gradient
// COLUMNS   the most source elements across a strip
#pragma once

#include <autotune/block.cuh>
#include <autotune/copy.cuh>

#include "bands.cuh"
#include "elements.cuh"

using Line = Vector<Real, VECTOR>;
using Pixels = Group[groups];

struct Strips {
  Axis down, across;
  Divisor slabs, pieces, tiles;  // in the channels, the width and the height
  Divisor slab;                  // its channels
  Divisor source_width, piece;   // in pixels
  Index channels, pitch;         // from pixel to pixel, in the source and in the destination
  unsigned images, strip_images, rows, tile_rows, source_rows, width;
  unsigned weights_at, shares_at;  // in shared memory
  int ahead;                       // How many rows before its use a row is requested into the L2.
};

// The source pixels under a range of the destination, and perhaps one more at each end.
__device__ __forceinline__ Span under(const Axis& axis, int first, int count) {
  const double reach = FILTER * axis.stretch + 1e-4;
  const auto edge = [&](int pixel, double side) {
    const double at =
        BACKWARD ? (pixel + side - axis.shift) * axis.inverse : axis.centre(pixel) + side;
    return fmin(fmax(at, 0.0), (BACKWARD ? axis.outputs : axis.inputs) - 1.0);
  };
  return {int(ceil(edge(first, -reach))), int(edge(first + count - 1, reach)) + 1};
}

// One word in 33 is left out, so that lanes a power of two apart meet in no bank.
__host__ __device__ constexpr unsigned skewed(unsigned column) { return column + column / 32; }

// One batch of rows is filtered across while the start of the next is already staged.
constexpr int staged_rows = 2 * BATCH, staged_pitch = skewed(COLUMNS);

// A tap past a span's end reads this word, since a zero weight would turn an infinity into NaN.
constexpr unsigned zero_word = 32;

// One element of the destination's row, with its pixel in the strip and its first staged column.
struct alignas(16) Target {
  Index offset;
  int pixel, column, taps;
};

struct Strip {
  const Strips& all;
  const Source* source;
  Real* staged = shared_at<Real>(0);
  Target* targets = shared_at<Target>(staged_rows * staged_pitch * sizeof(Real));
  Real* weights = shared_at<Real>(all.weights_at);
  int top, rows, left, images, target_count;
  unsigned image, channel, first_column;
  Span source_rows;
  Index source_row, offsets[groups];
  Real* places[groups];

  __device__ __forceinline__ Strip(const Strips& all, const Source* x) : all(all), source(x) {
    image = blockIdx.x;
    channel = take_coordinate(image, all.slabs) * all.slab.value;
    left = take_coordinate(image, all.pieces) * all.piece.value;
    top = take_coordinate(image, all.tiles) * all.tile_rows;
    image *= all.strip_images;
    rows = min(all.tile_rows, all.rows - top);
    images = min(all.strip_images, all.images - image);
    const int pixels = min(all.piece.value, all.width - left);
    target_count = images * pixels * all.slab.value;
    source_rows = under(all.down, top, rows);
    source_row = all.source_width.value * all.channels;

    const Span span = under(all.across, left, pixels);
    first_column = span.first * all.slab.value / GROUP * GROUP;
    const unsigned end = ((images - 1) * all.source_width.value + span.end) * all.slab.value;
#pragma unroll
    for (int g = 0; g < groups; ++g) {
      const unsigned column = (g * blockDim.x + threadIdx.x) * GROUP;
      places[g] = staged + skewed(column);
      // A group past the strip's end repeats the last one.
      unsigned rest = min(first_column + column, (end - 1) / GROUP * GROUP);
      const unsigned in_slab = take_coordinate(rest, all.slab);
      const unsigned pixel = take_coordinate(rest, all.source_width);
      offsets[g] = Index(image + rest) * all.source_rows * source_row + pixel * all.channels +
                   channel + in_slab;
    }
  }

  __device__ __forceinline__ void fetch(Pixels& pixels, unsigned row) const {
#pragma unroll
    for (int g = 0; g < groups; ++g) {
      pixels[g] = Group::load(source + (row * source_row + offsets[g]));
    }
  }

  __device__ __forceinline__ void prefetch(int row) const {
    if (row >= source_rows.end) return;
#pragma unroll
    for (int g = 0; g < groups; ++g) prefetch_line(source + (row * source_row + offsets[g]));
  }

  // Asks the L2 for the first rows, waits for the tables, and copies what the pass across needs.
  __device__ __forceinline__ void start(const Bands& bands) const {
#pragma unroll 1
    for (int row = 0; row < all.ahead; ++row) prefetch(source_rows.first + row);
    if (threadIdx.x < staged_rows) staged[threadIdx.x * staged_pitch + zero_word] = 0;
    await_previous_kernel();
    const Band& band = bands.along[1];
    for (unsigned i = threadIdx.x; i < band.taps / 4 * all.piece.value; i += blockDim.x) {
      unsigned quad = i;
      const int pixel = min(left + take_coordinate(quad, all.piece), all.width - 1);
      const Real* from = bands.weights + band.offset<Index>(pixel, 4 * quad);
      constexpr int count = 16 / sizeof(Real);
#pragma unroll
      for (int j = 0; j < 4; j += count) copy_async<count>(weights + 4 * i + j, from + j);
    }
    commit_copies();
#pragma unroll 2
    for (unsigned target = threadIdx.x; target < target_count; target += blockDim.x) {
      unsigned rest = target;
      const unsigned in_slab = take_coordinate(rest, all.slab);
      const int pixel = left + take_coordinate(rest, all.piece);
      const Span span = bands.spans()[band.first_span + pixel];
      const unsigned first = (rest * all.source_width.value + span.first) * all.slab.value;
      targets[target] = {(Index(rest) * all.rows * all.width + pixel) * all.pitch + in_slab,
                         pixel - left, int(first + in_slab - first_column), span.count()};
    }
  }

  __device__ __forceinline__ void stage(unsigned row, const Line& line) const {
#pragma unroll
    for (int v = 0; v < VECTOR; ++v) {
      (places[v / GROUP] + row % staged_rows * staged_pitch)[v % GROUP] = line[v];
    }
  }

  // Filters the BATCH staged rows from the tile's row `first`, and writes them. All threads call
  // it.
  __device__ __forceinline__ void finish(Destination* y, unsigned first) const {
    const Real* lines = staged + first % staged_rows * staged_pitch;
    Index starts[BATCH];
#pragma unroll
    for (int r = 0; r < BATCH; ++r) {
      const Index row = Index(image) * all.rows + top + min(first + r, rows - 1u);
      starts[r] = row * all.width * all.pitch + channel;
    }
    await_copies();
    __syncthreads();
#pragma unroll 1
    for (unsigned number = threadIdx.x; number < target_count; number += blockDim.x) {
      const Target target = targets[number];
      Real sums[BATCH] = {};
      unsigned column = target.column;
#pragma unroll 1
      for (int tap = 0; tap < target.taps; tap += 4) {
        const Band band = {0, 0, all.piece.value};
        const auto some = load<4>(weights + band.offset<unsigned>(target.pixel, tap));
#pragma unroll
        for (int t = 0; t < 4; ++t, column += all.slab.value) {
          const Real* at = lines + (t == 0 || t < target.taps - tap ? skewed(column) : zero_word);
#pragma unroll
          for (int r = 0; r < BATCH; ++r) sums[r] += some[t] * at[r * staged_pitch];
        }
      }
      // A row past the tile's last goes to that one's place first, and is then overwritten.
#pragma unroll
      for (int r = BATCH - 1; r >= 0; --r) y[starts[r] + target.offset] = stored(sums[r]);
    }
    __syncthreads();
  }
};

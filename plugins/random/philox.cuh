// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), and a generator's place in its sequence.
#pragma once

#include <autotune/vector.cuh>

using Count = unsigned long long;
using Words = autotune::Vector<unsigned, 4>;

constexpr int rounds = 10;

struct alignas(16) Sequence {
  uint2 keys[rounds];
  Count stream, position;

  // The four words of the counter `ahead` places past `position`.
  __device__ __forceinline__ Words words(unsigned ahead) const {
    const Count number = position + ahead;
    Words x = {unsigned(number), unsigned(number >> 32), unsigned(stream), unsigned(stream >> 32)};
#pragma unroll
    for (int round = 0; round < rounds; ++round) {
      const Count product0 = Count(x[0]) * 0xd2511f53u, product1 = Count(x[2]) * 0xcd9e8d57u;
      x = {unsigned(product1 >> 32) ^ x[1] ^ keys[round].x, unsigned(product1),
           unsigned(product0 >> 32) ^ x[3] ^ keys[round].y, unsigned(product0)};
    }
    return x;
  }
};

// The state lives on the device, so that a draw replayed from a graph moves on like any other.
struct State {
  Count seed, stream, position;
  unsigned tickets;

  // Every thread of the block calls this, and gets the sequence as the draw found it.
  __device__ __forceinline__ const Sequence& read() const {
    // The round keys come through shared memory too, or the compiler works them out at every use.
    __shared__ Sequence shared;
    if (threadIdx.x == 0) {
      Sequence sequence = {{}, stream, position};
#pragma unroll
      for (unsigned round = 0; round < rounds; ++round) {
        sequence.keys[round] = {unsigned(seed) + round * 0x9e3779b9u,
                                unsigned(seed >> 32) + round * 0xbb67ae85u};
      }
      shared = sequence;
    }
    __syncthreads();
    return shared;
  }

  // Each block takes one after `read`, so whoever gets the last, `gridDim.x - 1`, may move the
  // position. Taking that one also wraps the count round to 0.
  __device__ __forceinline__ unsigned take_ticket() {
    if (threadIdx.x != 0) return ~0u;
    return gridDim.x == 1 ? 0 : atomicInc(&tickets, gridDim.x - 1);
  }
};

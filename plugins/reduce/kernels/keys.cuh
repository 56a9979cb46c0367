// Integer keys that rank elements as top-k does: the greater key comes first.
//
// LARGEST  whether the largest value comes first. A NaN is larger than any number either way.
#pragma once

#include "pass.cuh"

// All NaNs get one key, and so do both zeros, since each of those is a tie.
__device__ __forceinline__ int key_of(float value) {
  const int magnitude = min(__float_as_int(value) & 0x7fffffff, 0x7f800001);
  return (value < 0) == bool(LARGEST) ? -magnitude : magnitude;
}

__device__ __forceinline__ long long key_of(double value) {
  const long long magnitude =
      min(__double_as_longlong(value) & 0x7fffffffffffffffll, 0x7ff0000000000001ll);
  return (value < 0) == bool(LARGEST) ? -magnitude : magnitude;
}

using Key = decltype(key_of(Real()));

// Less than any element's key.
constexpr Key no_key = Key(1ull << (8 * sizeof(Key) - 1));

// No two elements of a chunk make equal candidates, since the earlier of a tie is the greater.
struct alignas(8) Candidate {
  Key key;
  unsigned position;

  __device__ __forceinline__ bool operator>(const Candidate& other) const {
    if constexpr (sizeof(Key) == 4) {
      // With the positions swapped, one 64-bit comparison settles both fields.
      const auto joined = [](Key high, unsigned low) {
        return (long long)((unsigned long long)high << 32 | low);
      };
      return joined(key, other.position) > joined(other.key, position);
    }
    return key > other.key || (key == other.key && position < other.position);
  }
};

struct Greater {
  template <class Value>
  __device__ __forceinline__ Value operator()(Value a, Value b) const {
    return a > b ? a : b;
  }
};

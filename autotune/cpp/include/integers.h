// Python's integer arithmetic. Where 64 bits or C++ would give another answer, it throws.
#pragma once

#include <climits>
#include <optional>

#include "arguments.h"
#include "driver.h"

namespace autotune::launch {

using Integer = long long;

struct NoAnswer {};

inline Integer unless(bool fails, const Integer& result) {
  return fails ? throw NoAnswer() : result;
}

template <class T>
Integer whole(T value) {
  return unless(value > 0 && Integer(value) < 0, Integer(value));
}

inline Integer narrowed(__int128 value) { return unless(value != Integer(value), Integer(value)); }
inline Integer add(Integer a, Integer b) { return narrowed(__int128(a) + b); }
inline Integer subtract(Integer a, Integer b) { return narrowed(__int128(a) - b); }
inline Integer multiply(Integer a, Integer b) { return narrowed(__int128(a) * b); }

inline Integer divide(Integer a, Integer b) {
  const __int128 quotient = __int128(a) / unless(b == 0, b);
  return narrowed(quotient - (quotient * b != a && (a < 0) != (b < 0)));
}

inline Integer modulo(Integer a, Integer b) { return subtract(a, multiply(divide(a, b), b)); }

inline Integer power(Integer base, Integer exponent) {
  return unless(exponent < 0 || exponent > 62, exponent) ? multiply(base, power(base, exponent - 1))
                                                         : 1;
}

inline Integer bit_length(Integer a) { return a ? 1 + bit_length(a / 2) : 0; }

// Below this, no rounding of a quotient of doubles reaches a whole number.
inline Integer exact_in_double(Integer a) { return unless(bit_length(a) > 52, a); }

// The geometry, if it is within the limits of `Launch.require_fit`.
inline std::optional<Geometry> fitting(const Card& card, std::array<Integer, 3> grid,
                                       std::array<Integer, 3> block, Integer shared_bytes) {
  const Integer most_blocks[] = {INT_MAX, 65535, 65535}, most_threads[] = {1024, 1024, 64};
  Geometry made = {{}, {}, unsigned(shared_bytes)};
  for (int axis = 0; axis < 3; ++axis) {
    if (grid[axis] < 0 || grid[axis] > most_blocks[axis]) return {};
    if (block[axis] < 1 || block[axis] > most_threads[axis]) return {};
    made.grid[axis] = grid[axis], made.block[axis] = block[axis];
  }
  if (block[0] * block[1] * block[2] > 1024) return {};
  if (shared_bytes < 0 || shared_bytes > card.shared_bytes) return {};
  return made;
}

}  // namespace autotune::launch

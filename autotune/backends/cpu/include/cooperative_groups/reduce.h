#pragma once

#include "../cooperative_groups.h"

namespace cooperative_groups {

#define AUTOTUNE_COMBINER(name, combined)                         \
  template <class Value>                                          \
  struct name {                                                   \
    Value operator()(Value a, Value b) const { return combined; } \
  };

// clang-format off
AUTOTUNE_COMBINER(plus, a + b)
AUTOTUNE_COMBINER(less, b < a ? b : a)
AUTOTUNE_COMBINER(greater, a < b ? b : a)
AUTOTUNE_COMBINER(bit_and, a & b)
AUTOTUNE_COMBINER(bit_or, a | b)
AUTOTUNE_COMBINER(bit_xor, a ^ b)
// clang-format on
#undef AUTOTUNE_COMBINER

template <class Tile, class Value, class Combine>
inline Value reduce(const Tile& tile, Value value, Combine combine) {
  return autotune::host::reduce(tile.lanes(), value, combine);
}

}  // namespace cooperative_groups

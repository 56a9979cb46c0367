// Warp-level operations, all built on one exchange.
#pragma once

constexpr int warpSize = 32;

namespace autotune::host {

inline int lane() { return current.thread % warpSize; }

// Each of `lanes` posts `mine`, then gets `read(posted)`, where `posted(lane)` points at that
// lane's value, or is null if the lane takes no part.
template <class Value, class Read>
inline auto exchange(unsigned lanes, const Value& mine, Read read) {
  const void** warp = current.block->posted + (current.thread - lane());
  warp[lane()] = &mine;
  wait_for(lanes);
  const auto result = read([=](int from) {
    return lanes >> from & 1 ? static_cast<const Value*>(warp[from]) : nullptr;
  });
  wait_for(lanes);
  warp[lane()] = nullptr;
  return result;
}

// The value of lane `from`, or the caller's own if `from` is outside its group of `width` lanes.
template <class Value>
inline Value shuffle(unsigned lanes, Value mine, int from, int width) {
  const bool inside = from >= 0 && from / width == lane() / width;
  return exchange(lanes, mine,
                  [&](auto posted) { return inside && posted(from) ? *posted(from) : mine; });
}

// The lanes whose value equals `wanted`.
template <class Value>
inline unsigned lanes_with(unsigned lanes, Value mine, Value wanted) {
  return exchange(lanes, mine, [&](auto posted) {
    unsigned found = 0;
    for (int lane = 0; lane < warpSize; ++lane) {
      if (posted(lane) && !__builtin_memcmp(posted(lane), &wanted, sizeof wanted)) {
        found |= 1u << lane;
      }
    }
    return found;
  });
}

template <class Value, class Combine>
inline Value reduce(unsigned lanes, Value mine, Combine combine) {
  return exchange(lanes, mine, [&](auto posted) {
    int lane = 0;
    while (!posted(lane)) ++lane;
    Value total = *posted(lane);
    while (++lane < warpSize) {
      if (posted(lane)) total = combine(total, *posted(lane));
    }
    return total;
  });
}

}  // namespace autotune::host

// The lanes that reach the caller's line together.
inline unsigned __activemask(int line = __builtin_LINE()) {
  autotune::host::wait_for(autotune::host::Waiters(line) << 32);
  return autotune::host::current.block->released;
}

inline void __syncwarp(unsigned lanes = ~0u) { autotune::host::wait_for(lanes); }

template <class Value>
inline Value __shfl_sync(unsigned lanes, Value value, int from, int width = warpSize) {
  const int group = autotune::host::lane() / width * width;
  return autotune::host::shuffle(lanes, value, group + (from & (width - 1)), width);
}

template <class Value>
inline Value __shfl_up_sync(unsigned lanes, Value value, unsigned by, int width = warpSize) {
  return autotune::host::shuffle(lanes, value, autotune::host::lane() - int(by), width);
}

template <class Value>
inline Value __shfl_down_sync(unsigned lanes, Value value, unsigned by, int width = warpSize) {
  return autotune::host::shuffle(lanes, value, autotune::host::lane() + int(by), width);
}

template <class Value>
inline Value __shfl_xor_sync(unsigned lanes, Value value, int flip, int width = warpSize) {
  // Unlike the other shuffles, this one may read from an earlier group.
  const int from = autotune::host::lane() ^ flip;
  const bool earlier = from < autotune::host::lane();
  return autotune::host::shuffle(lanes, value, from, earlier ? warpSize : width);
}

inline unsigned __ballot_sync(unsigned lanes, int vote) {
  return autotune::host::lanes_with(lanes, vote != 0, true);
}

inline int __any_sync(unsigned lanes, int vote) { return __ballot_sync(lanes, vote) != 0; }
inline int __all_sync(unsigned lanes, int vote) { return __ballot_sync(lanes, !vote) == 0; }

template <class Value>
inline unsigned __match_any_sync(unsigned lanes, Value value) {
  return autotune::host::lanes_with(lanes, value, value);
}

template <class Value>
inline unsigned __match_all_sync(unsigned lanes, Value value, int* all_equal) {
  *all_equal = __match_any_sync(lanes, value) == __ballot_sync(lanes, true);
  return *all_equal ? lanes : 0;
}

#define AUTOTUNE_REDUCTION(name, combined)                                                  \
  template <class Value>                                                                    \
  inline Value __reduce_##name##_sync(unsigned lanes, Value value) {                        \
    return autotune::host::reduce(lanes, value, [](Value a, Value b) { return combined; }); \
  }

// clang-format off
AUTOTUNE_REDUCTION(add, a + b)
AUTOTUNE_REDUCTION(min, b < a ? b : a)
AUTOTUNE_REDUCTION(max, b > a ? b : a)
AUTOTUNE_REDUCTION(and, a & b)
AUTOTUNE_REDUCTION(or, a | b)
AUTOTUNE_REDUCTION(xor, a ^ b)
// clang-format on
#undef AUTOTUNE_REDUCTION

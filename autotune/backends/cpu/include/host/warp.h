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

}  // namespace autotune::host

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
  return autotune::host::exchange(lanes, vote, [](auto posted) {
    unsigned ballot = 0;
    for (int lane = 0; lane < warpSize; ++lane) {
      if (posted(lane) && *posted(lane)) ballot |= 1u << lane;
    }
    return ballot;
  });
}

inline int __any_sync(unsigned lanes, int vote) { return __ballot_sync(lanes, vote) != 0; }
inline int __all_sync(unsigned lanes, int vote) { return __ballot_sync(lanes, !vote) == 0; }

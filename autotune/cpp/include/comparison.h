// Compares two configs on copies of a call's data, as kernels/first_use.py does.
//
// Its bounds are those of accuracy/expected.py, with a median for the typical size, and with no
// allowance for sums that cancel.
#pragma once

#include <cmath>
#include <functional>
#include <list>

#include "arrays.h"
#include "gpu_queue.h"

namespace autotune::launch {

using Numbers = std::vector<long double>;  // It holds any 64-bit integer too.

template <class T>
Numbers numbers_in(const std::vector<char>& bytes) {
  Numbers found(bytes.size() / sizeof(T));
  for (size_t at = 0; at < found.size(); ++at) {
    T value;
    std::memcpy(static_cast<void*>(&value), bytes.data() + at * sizeof(T), sizeof(T));
    found[at] = static_cast<std::conditional_t<std::is_arithmetic_v<T>, T, float>>(value);
  }
  return found;
}

// How one buffer is judged. One that is not has no `read`.
struct Bounds {
  Numbers (*read)(const std::vector<char>&) = nullptr;
  double relative = 0, floor = 0, absolute = 0, epsilon = 0;
};

// A value that fills a hundredth of the array may be a mask, and must not set the scale.
inline long double typical_size(const Numbers& values) {
  std::vector<double> sizes, kept;
  for (long double value : values) {
    if (value != 0 && std::isfinite(double(value))) sizes.push_back(std::fabs(double(value)));
  }
  std::sort(sizes.begin(), sizes.end());
  const ptrdiff_t most = std::max<size_t>(2, sizes.size() / 100);
  for (auto run = sizes.begin(), end = run; run != sizes.end(); run = end) {
    end = std::upper_bound(run, sizes.end(), *run);
    if (end - run <= most) kept.insert(kept.end(), run, end);
  }
  return kept.empty() ? 0 : kept[(kept.size() - 1) / 2];
}

// The index of the first wrong number, or -1. `before` is empty unless the array is an update.
inline Integer first_wrong(const Numbers& actual, const Numbers& truth, const Numbers& before,
                           const Bounds& bounds) {
  Numbers change(before.size());
  for (size_t at = 0; at < change.size(); ++at) change[at] = std::fabs(truth[at] - before[at]);
  const long double scale = typical_size(truth), usual_change = typical_size(change);
  const double share = std::max({0.01, bounds.relative, bounds.floor});
  for (size_t at = 0; at < truth.size(); ++at) {
    const long double got = actual[at], wanted = truth[at], size = std::fabs(wanted);
    if (got == wanted || (got != got && wanted != wanted)) continue;
    long double bound = bounds.relative * size + bounds.floor * scale;
    if (!change.empty()) {  // A small step would hide in the tolerance of a large value.
      const long double step = std::max(change[at], usual_change);
      bound = std::fmin(bound, 2 * bounds.epsilon * size + share * step);
    }
    const long double error = std::fabs(got - wanted);
    if (!std::isfinite(double(error)) || error > bound + bounds.absolute) return at;
  }
  return -1;
}

inline std::vector<char> download(const Queue& queue, const char* source, size_t bytes) {
  std::vector<char> host(bytes);
  queue.copy(address_of(host.data()), address_of(source), bytes);
  AUTOTUNE_CALL(cuStreamSynchronize, queue.stream);
  return host;
}

// A buffer like the caller's, amid guard bytes, so that a stray write is seen and harmless.
class GuardedCopy {
 public:
  Buffer buffer;

  GuardedCopy(const Buffer& original, unsigned char guard)
      : buffer(original),
        band((std::clamp<size_t>(original.bytes(), 1 << 16, 1 << 23) & ~size_t(511)) +
             address_of(original.data + original.low) % 512),
        guard(guard) {
    AUTOTUNE_CALL(cuMemAlloc, &memory, 2 * band + buffer.bytes());
    buffer.data = start() + band - buffer.low;
  }
  GuardedCopy(const GuardedCopy&) = delete;

  ~GuardedCopy() {
    try {
      AUTOTUNE_CALL(cuMemFree, memory);
    } catch (const Error&) {  // A kernel has crashed, which the call reports already.
    }
  }

  void prepare(const Queue& queue, const Buffer& original) {
    queue.fill(start(), guard, 2 * band + buffer.bytes());
    if (buffer.role == Role::output) return queue.fill(start() + band, 0xff, buffer.bytes());
    queue.copy(memory + band, address_of(original.data + original.low), buffer.bytes());
  }

  bool is_intact(const Queue& queue) const {
    const std::vector<char> untouched(band, char(guard));
    return download(queue, start(), band) == untouched &&
           download(queue, start() + band + buffer.bytes(), band) == untouched;
  }

 private:
  size_t band;
  unsigned char guard;
  CUdeviceptr memory;

  char* start() const { return reinterpret_cast<char*>(memory); }
};

struct Verdict {
  std::string complaint;
  // Whether this data could have shown a fault.
  bool is_telling;
};

using Run = std::function<void(const Buffers&)>;

inline Verdict compare(const Queue& queue, const Buffers& buffers, const Run& candidate,
                       const Run& first, const std::vector<Bounds>& bounds) {
  std::string overrun;
  const auto read = [&](const Buffer& buffer, size_t at) {
    return bounds[at].read(download(queue, buffer.data + buffer.low, buffer.bytes()));
  };
  const auto results_of = [&](const Run& run) {
    std::list<GuardedCopy> copies;
    Buffers copied;
    for (const Buffer& buffer : buffers) {
      // An overrun may copy an input's guard, so each output's is another byte.
      copies.emplace_back(buffer, buffer.is_written() ? 0x34 + copies.size() % 16 : 0xff);
      copies.back().prepare(queue, buffer);
      copied.push_back(copies.back().buffer);
    }
    run(copied);
    std::vector<Numbers> results;
    overrun.clear();
    for (const GuardedCopy& copy : copies) {
      const size_t at = results.size();
      results.push_back(bounds[at].read ? read(copy.buffer, at) : Numbers());
      if (copy.buffer.is_written() && !copy.is_intact(queue)) overrun = copy.buffer.name;
    }
    return results;
  };
  const auto truth = results_of(first), actual = results_of(candidate);
  if (!overrun.empty()) return {"it writes outside " + overrun, true};

  bool is_blank = false, is_idle = true;
  for (size_t at = 0; at < buffers.size(); ++at) {
    if (truth[at].empty()) continue;
    const Numbers before = buffers[at].role == Role::update ? read(buffers[at], at) : Numbers();
    if (const Integer wrong = first_wrong(actual[at], truth[at], before, bounds[at]); wrong >= 0) {
      return {"number " + std::to_string(wrong) + " of " + buffers[at].name + " differs", true};
    }
    const auto is_finite = [](long double value) { return std::isfinite(double(value)); };
    is_blank |= std::none_of(truth[at].begin(), truth[at].end(), is_finite);
    is_idle &= before == truth[at];
  }
  return {"", !is_blank && !is_idle};
}

}  // namespace autotune::launch

// What a launch is made of, on any device.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>

namespace autotune::launch {

struct Geometry {
  std::array<unsigned, 3> grid, block;
  unsigned shared_bytes = 0;
  std::array<unsigned, 3> cluster = {1, 1, 1};
  bool overlap = false;
};

// An operand that is copied into a `__constant__` variable before a launch.
struct Constant {
  const char* symbol;
  size_t capacity;
  const void* source;
  size_t bytes;
};

// The `void**` of a launch, and the bytes that it points to.
template <size_t count, size_t size>
class Arguments {
 public:
  void* pointers[count + 1] = {};

  explicit Arguments(const std::array<size_t, count>& starts) {
    void** pointer = pointers;
    for (size_t start : starts) *pointer++ = bytes + start;
  }
  Arguments(const Arguments&) = delete;

  template <size_t length>
  void fill(size_t offset, const char (&fixed)[length]) {
    std::memcpy(bytes + offset, fixed, length - 1);
  }

  template <class T>
  void store(size_t offset, const T& value) {
    std::memcpy(bytes + offset, &value, sizeof value);
  }

 private:
  alignas(128) char bytes[size + 1] = {};
};

template <class Integers>
std::string listed(const Integers& integers) {
  std::string text;
  for (auto each : integers) text += (text.empty() ? "" : ", ") + std::to_string(each);
  return "[" + text + "]";
}

}  // namespace autotune::launch

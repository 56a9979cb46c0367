// The arrays that a program passes to an exported kernel.
#pragma once

#include <algorithm>
#include <type_traits>
#include <vector>

#include "integers.h"

namespace autotune::launch {

struct Extents : std::vector<Integer> {
  template <class... T, class = std::enable_if_t<(std::is_integral_v<T> && ...)>>
  Extents(T... each) : vector{Integer(each)...} {}

  template <class T>
  Extents(const std::vector<T>& all) : vector(all.begin(), all.end()) {}
};

// As in `{x, n}`, `{x, {rows, columns}}`, or `{x, {rows, columns}, {pitch, 1}}`.
template <class T>
struct Array {
  T* data;
  Extents shape, strides;

  // The strides count elements. Without them, the array is dense and row-major.
  Array(T* data, Extents shape, Extents strides = {})
      : data(data), shape(std::move(shape)), strides(std::move(strides)) {}
};

enum class Role { input, output, update, constant };

// What is the same for an array in every call.
struct Declared {
  const char* name;
  Role role;
  bool is_strided;
  Integer element_bytes;

  bool is_written() const { return role == Role::output || role == Role::update; }
};

class Buffer : public Declared {
 public:
  char* data;
  Extents shape, strides;
  // The offsets from `data` of the lowest byte, and of the one after the highest.
  Integer low = 0, high = 0;

  template <class T>
  Buffer(const Declared& declared, Array<T> array)
      : Declared(declared),
        data(static_cast<char*>(const_cast<void*>(static_cast<const void*>(array.data)))),
        shape(std::move(array.shape)),
        strides(std::move(array.strides)) {
    require(strides.empty() || strides.size() == shape.size(), " needs a stride for each axis");
    for (Integer extent : shape) require(extent >= 0, " has a negative size");
    if (std::count(shape.begin(), shape.end(), 0)) return;
    require(data, " is null");
    high = element_bytes;
    Integer dense = 1;
    for (size_t axis = shape.size(); axis--; dense = multiply(dense, shape[axis])) {
      const Integer stride = strides.empty() ? dense : strides[axis];
      is_dense &= shape[axis] == 1 || stride == dense;
      Integer& end = stride < 0 ? low : high;
      end = add(end, multiply(multiply(shape[axis] - 1, stride), element_bytes));
    }
    require(is_dense || is_strided, " must be dense and row-major, as it is not in strided=");
    require(!misalignment() || is_strided || role == Role::constant,
            " must be aligned to 16 bytes");
  }

  size_t bytes() const { return high - low; }

  // As the operand that `Buffer.operands` has for a strided array, or nothing for a usual one.
  Extents layout() const {
    if (!bytes() || (is_dense && !misalignment())) return {};
    Extents found(misalignment());
    Integer dense = 1;
    for (size_t axis = shape.size(); axis--; dense *= shape[axis]) {
      found.insert(found.begin() + 1, (strides.empty() ? dense : strides[axis]) * element_bytes);
    }
    return found;
  }

  // Strided arrays may interleave, and a constant is read before the kernel starts.
  bool overlaps(const Buffer& other) const {
    if (!bytes() || !other.bytes() || role == Role::constant || other.role == Role::constant) {
      return false;
    }
    if (is_strided || other.is_strided) {
      return is_written() && other.is_written() && data == other.data;
    }
    return data < other.data + other.high && other.data < data + high;
  }

 private:
  bool is_dense = true;

  Integer misalignment() const { return address_of(data) % 16; }

  void require(bool holds, const char* fault) const {
    if (!holds) throw Error(CUDA_ERROR_INVALID_VALUE, name + std::string(fault));
  }
};

using Buffers = std::vector<Buffer>;

// Every config was checked on separate arrays, so it gets no others.
inline void require_apart(const Buffers& buffers) {
  for (const Buffer& written : buffers) {
    for (const Buffer& other : buffers) {
      if (&written == &other || !written.is_written() || !written.overlaps(other)) continue;
      throw Error(CUDA_ERROR_INVALID_VALUE,
                  written.name + std::string(" is written, so it must not overlap ") + other.name);
    }
  }
}

}  // namespace autotune::launch

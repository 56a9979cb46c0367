// What the code of an AOTInductor package needs around its launches.
#pragma once

#include <torch/csrc/inductor/aoti_runtime/utils.h>

#include <vector>

#include "arguments.h"

namespace autotune::launch {

using Handle = torch::aot_inductor::RAIIAtenTensorHandle;

struct Layout {
  int32_t dtype;
  std::vector<int64_t> shape, strides;
  int32_t device_type, ordinal;

  Handle allocate() const {
    AtenTensorHandle made;
    AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_empty_strided(shape.size(), shape.data(), strides.data(),
                                                         dtype, device_type, ordinal, &made));
    return made;
  }
};

inline Handle scratch(int64_t bytes, int32_t device_type, int32_t ordinal) {
  return Layout{aoti_torch_dtype_uint8(), {bytes}, {1}, device_type, ordinal}.allocate();
}

inline char* start_of(AtenTensorHandle tensor) {
  void* start;
  AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_get_data_ptr(tensor, &start));
  return static_cast<char*>(start);
}

inline void require_aligned(const void* address, size_t alignment) {
  if (reinterpret_cast<uintptr_t>(address) % alignment == 0) return;
  throw std::runtime_error("a tensor is not aligned to " + std::to_string(alignment) + " bytes");
}

// AOTInductor trusts its inputs unless a variable is set. This refuses one that is unlike its
// example, and replaces one that differs only in its strides or its alignment with a copy.
inline void conform(Handle& input, const Layout& example, bool is_changed, const char* wanted) {
  int32_t dtype, device_type, ordinal;
  int64_t rank, *sizes, *strides;
  AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(input, &dtype));
  AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(input, &device_type));
  AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_index(input, &ordinal));
  AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_get_dim(input, &rank));
  AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_get_sizes(input, &sizes));
  AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_get_strides(input, &strides));
  const auto refuse = [&](const std::string& fault) {
    throw std::runtime_error(std::string(wanted) + ", as when it was exported, but " + fault);
  };
  const std::vector<int64_t> shape(sizes, sizes + rank);
  if (shape != example.shape) refuse("it has the shape " + listed(shape));
  if (dtype != example.dtype) refuse("it has another dtype");
  const bool is_elsewhere = example.ordinal >= 0 && ordinal != example.ordinal;
  if (device_type != example.device_type || is_elsewhere) refuse("it is on another device");

  bool fits = reinterpret_cast<uintptr_t>(start_of(input)) % 16 == 0;
  for (int64_t axis = 0; axis < rank; ++axis) {
    fits &= shape[axis] < 2 || strides[axis] == example.strides[axis];
  }
  if (fits) return;
  if (is_changed) {
    refuse("the model changes it, so it must also be aligned to 16 bytes and have the strides " +
           listed(example.strides));
  }
  Handle copy = example.allocate();
  AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_copy_(copy, input, false));
  input = std::move(copy);
}

}  // namespace autotune::launch

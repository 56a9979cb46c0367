// The CUDA driver. It is found at run time, so a program links with nothing more.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <stdexcept>
#include <string>

// cuda.h renames many functions, and the second step gets the name that it has given.
#define AUTOTUNE_QUOTED(name) #name
#define AUTOTUNE_CALL(function, ...)                                                   \
  check(#function, [] {                                                                \
    static auto found = find_in_driver<decltype(function)>(AUTOTUNE_QUOTED(function)); \
    return found;                                                                      \
  }()(__VA_ARGS__))

namespace autotune::launch {

struct Error : std::runtime_error {
  CUresult status;

  Error(CUresult status, const std::string& message) : runtime_error(message), status(status) {}
};

template <class Function>
Function* find_in_driver(const char* name) {
  static void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (!driver) throw Error(CUDA_ERROR_NO_DEVICE, "no NVIDIA driver is installed");
  if (void* function = dlsym(driver, name)) return reinterpret_cast<Function*>(function);
  throw Error(CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER, std::string("the driver lacks ") + name);
}

inline void check(const char* function, CUresult status) {
  if (status == CUDA_SUCCESS) return;
  const char* text = nullptr;
  find_in_driver<decltype(cuGetErrorString)>("cuGetErrorString")(status, &text);
  throw Error(status, std::string(function) + ": " + (text ? text : "unknown error"));
}

struct Card {
  std::string name;
  int capability, multiprocessors, shared_bytes, l2_bytes;

  bool is_model_of(const Card& other) const {
    return name == other.name && multiprocessors == other.multiprocessors;
  }

  std::string label() const { return name + " (sm_" + std::to_string(capability) + ")"; }
};

inline Card current_card() {
  CUdevice device;
  AUTOTUNE_CALL(cuCtxGetDevice, &device);
  const auto attribute = [&](CUdevice_attribute which) {
    int value;
    AUTOTUNE_CALL(cuDeviceGetAttribute, &value, which, device);
    return value;
  };
  char padded[256] = {};
  AUTOTUNE_CALL(cuDeviceGetName, padded, sizeof padded - 1, device);
  const std::string name = padded;
  return {name.substr(0, name.find_last_not_of(' ') + 1),
          10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
              attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
          attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
          attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)};
}

// The current context's id, which unlike its handle is new after a reset of the device.
inline unsigned long long current_context(int ordinal) {
  static const bool is_started = (AUTOTUNE_CALL(cuInit, 0), true);
  (void)is_started;
  CUcontext context;
  AUTOTUNE_CALL(cuCtxGetCurrent, &context);
  if (!context) {  // A thread has none until it first uses the runtime.
    CUdevice device;
    AUTOTUNE_CALL(cuDeviceGet, &device, ordinal);
    AUTOTUNE_CALL(cuDevicePrimaryCtxRetain, &context, device);
    AUTOTUNE_CALL(cuCtxSetCurrent, context);
  }
  unsigned long long id;
  AUTOTUNE_CALL(cuCtxGetId, context, &id);
  return id;
}

inline CUdeviceptr address_of(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

}  // namespace autotune::launch

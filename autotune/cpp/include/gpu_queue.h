// Launches cubins on a stream, as backends/cuda and backends/constants.py do.
#pragma once

#include <initializer_list>
#include <map>
#include <mutex>
#include <tuple>

#include "arguments.h"
#include "driver.h"

namespace autotune::launch {

struct TensorMap {
  CUtensorMapDataType dtype;
  CUtensorMapSwizzle swizzle;
  unsigned rank;
  cuuint64_t shape[5], strides[4];
  cuuint32_t box[5], steps[5];
  bool is_im2col;
  int lower[3] = {}, upper[3] = {};
};

// Launches that could run at the same time must not share `__constant__` variables, so each stream
// and each captured graph has an instance of such a module.
enum class Owner { everyone, stream, graph };

struct Kernel {
  struct Instance {
    CUmodule module;
    CUfunction function;
  };

  const char* image;
  size_t image_bytes;
  const char* symbol;
  bool is_cooperative;
  std::mutex lock = {};
  // A module is never unloaded: a captured graph may launch its function at any later time.
  std::map<std::tuple<unsigned long long, Owner, unsigned long long>, Instance> instances = {};
};

class Queue {
 public:
  const CUstream stream;
  const unsigned long long context;

  // `ordinal` is the device for a thread that has no current context.
  Queue(CUstream stream, int ordinal) : stream(stream), context(current_context(ordinal)) {}

  const Card& card() const {
    static thread_local std::map<unsigned long long, Card> cards;
    const auto known = cards.find(context);
    return known != cards.end() ? known->second : cards[context] = current_card();
  }

  void require(const Card& wanted) const {
    if (card().capability == wanted.capability) return;
    throw Error(CUDA_ERROR_NO_BINARY_FOR_GPU, "this was exported for " + wanted.label() +
                                                  ", and cannot run on " + card().label());
  }

  void zero(void* target, size_t bytes) const { fill(target, 0, bytes); }

  void fill(void* target, unsigned char byte, size_t bytes) const {
    if (bytes) AUTOTUNE_CALL(cuMemsetD8Async, address_of(target), byte, bytes, stream);
  }

  void copy(CUdeviceptr target, CUdeviceptr source, size_t bytes) const {
    if (bytes) AUTOTUNE_CALL(cuMemcpyAsync, target, source, bytes, stream);
  }

  bool is_capturing() const {
    CUstreamCaptureStatus status;
    AUTOTUNE_CALL(cuStreamIsCapturing, stream, &status);
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

  CUtensorMap encode(const TensorMap& map, const void* tensor) const {
    alignas(128) CUtensorMap encoded = {};
    void* address = const_cast<void*>(tensor);
    if (!address) return encoded;  // The tensor is empty.
    const auto interleave = CU_TENSOR_MAP_INTERLEAVE_NONE;
    const auto promotion = CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
    const auto outside = CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
    if (map.is_im2col) {
      AUTOTUNE_CALL(cuTensorMapEncodeIm2col, &encoded, map.dtype, map.rank, address, map.shape,
                    map.strides, map.lower, map.upper, map.box[0], map.box[1], map.steps,
                    interleave, map.swizzle, promotion, outside);
    } else {
      AUTOTUNE_CALL(cuTensorMapEncodeTiled, &encoded, map.dtype, map.rank, address, map.shape,
                    map.strides, map.box, map.steps, interleave, map.swizzle, promotion, outside);
    }
    return encoded;
  }

  void launch(Kernel& kernel, const Geometry& geometry, void** arguments,
              std::initializer_list<Constant> constants) const {
    const auto &grid = geometry.grid, &block = geometry.block, &cluster = geometry.cluster;
    if (!(grid[0] && grid[1] && grid[2])) return;
    CUlaunchAttribute attributes[2] = {};
    CUlaunchConfig config = {
        grid[0], grid[1],    grid[2], block[0], block[1], block[2], geometry.shared_bytes,
        stream,  attributes, 0};
    const auto add = [&](CUlaunchAttributeID id) -> CUlaunchAttributeValue& {
      attributes[config.numAttrs].id = id;
      return attributes[config.numAttrs++].value;
    };
    if (kernel.is_cooperative) {
      add(CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative = 1;
    } else if (geometry.overlap && card().capability >= 90) {
      add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
          .programmaticStreamSerializationAllowed = 1;
    }
    if (cluster[0] * cluster[1] * cluster[2] > 1) {
      add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {cluster[0], cluster[1], cluster[2]};
    }

    // Threads that share a stream must not come between a copy and its launch.
    std::unique_lock<std::mutex> held(kernel.lock);
    const Kernel::Instance instance = constants.size() ? own(kernel) : load(kernel);
    for (const Constant& constant : constants) write(kernel, instance, constant);
    if (!constants.size()) held.unlock();
    AUTOTUNE_CALL(cuLaunchKernelEx, &config, instance.function, arguments, nullptr);
  }

 private:
  Kernel::Instance load(Kernel& kernel, Owner owner = Owner::everyone,
                        unsigned long long id = 0) const {
    const auto known = kernel.instances.find({context, owner, id});
    if (known != kernel.instances.end()) return known->second;
    Kernel::Instance made;
    int static_bytes;
    AUTOTUNE_CALL(cuModuleLoadData, &made.module, kernel.image);
    AUTOTUNE_CALL(cuModuleGetFunction, &made.function, made.module, kernel.symbol);
    AUTOTUNE_CALL(cuFuncGetAttribute, &static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
                  made.function);
    AUTOTUNE_CALL(cuFuncSetAttribute, made.function,
                  CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                  card().shared_bytes - static_bytes);
    return kernel.instances[{context, owner, id}] = made;
  }

  Kernel::Instance own(Kernel& kernel) const {
    if (!is_capturing()) {
      unsigned long long id;
      AUTOTUNE_CALL(cuStreamGetId, stream, &id);
      return load(kernel, Owner::stream, id);
    }
    CUstreamCaptureStatus status;
    cuuint64_t id;
#if CUDA_VERSION >= 13000
    AUTOTUNE_CALL(cuStreamGetCaptureInfo, stream, &status, &id, nullptr, nullptr, nullptr, nullptr);
#else
    AUTOTUNE_CALL(cuStreamGetCaptureInfo, stream, &status, &id, nullptr, nullptr, nullptr);
#endif
    return load(kernel, Owner::graph, id);
  }

  // Past a short operand, a variable has its initial values, and not a longer one's.
  void write(Kernel& kernel, Kernel::Instance instance, const Constant& constant) const {
    const size_t bytes = constant.bytes;
    if (bytes > constant.capacity) {
      throw Error(CUDA_ERROR_INVALID_VALUE, std::string("__constant__ ") + constant.symbol +
                                                " cannot hold " + std::to_string(bytes) + " bytes");
    }
    const auto variable = [&](CUmodule module) {
      CUdeviceptr address;
      AUTOTUNE_CALL(cuModuleGetGlobal, &address, nullptr, module, constant.symbol);
      return address;
    };
    const CUdeviceptr target = variable(instance.module);
    copy(target, address_of(constant.source), bytes);
    if (bytes < constant.capacity) {
      copy(target + bytes, variable(load(kernel).module) + bytes, constant.capacity - bytes);
    }
  }
};

}  // namespace autotune::launch

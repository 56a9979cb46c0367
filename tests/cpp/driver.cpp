// A stand-in for libcuda.so.1, which prints what it is asked to do.
//
// Device memory is the host's. An image is either a cubin, whose launches are only printed, or a
// library of the CPU back end, which runs if CPU_RUNTIME names that back end's own library.
#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

namespace {

struct Module {
  void* library = nullptr;
  std::string symbol;
};

thread_local CUcontext current;

int setting(const char* name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }

template <class T>
CUresult give(T* result, const T& value) {
  *result = value;
  return CUDA_SUCCESS;
}

template <class T>
void print(const char* label, const T* values, size_t count) {
  printf(" %s=", label);
  for (size_t at = 0; at < count; ++at) printf("%s%lld", at ? "," : "", (long long)values[at]);
}

}  // namespace

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult, const char** text) { return give(text, +"mock failure"); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return give(device, ordinal); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* made, CUdevice) { return give(made, CUcontext(8)); }
CUresult cuCtxGetCurrent(CUcontext* context) { return give(context, current); }
CUresult cuCtxSetCurrent(CUcontext context) { return give(&current, context); }
CUresult cuCtxGetDevice(CUdevice* device) { return give(device, 0); }
CUresult cuStreamSynchronize(CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamGetId(CUstream stream, unsigned long long* id) {
  return give(id, 0ull + size_t(stream));
}
CUresult cuMemFree(CUdeviceptr memory) { return free((void*)memory), CUDA_SUCCESS; }

CUresult cuCtxGetId(CUcontext, unsigned long long* id) { return give(id, 1ull); }

CUresult cuDeviceGetName(char* name, int, CUdevice) {
  strcpy(name, getenv("CARD") ? getenv("CARD") : "Mock");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return give(value, setting("MAJOR", 9));
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return give(value, setting("SMS", 108));
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return give(value, 227 << 10);
    default:
      return give(value, 0);
  }
}

CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus* status) {
  return give(status, CUstreamCaptureStatus(setting("CAPTURING", 0)));
}

CUresult cuMemAlloc(CUdeviceptr* memory, size_t bytes) {
  return give(memory, CUdeviceptr(aligned_alloc(512, bytes + -bytes % 512)));
}

CUresult cuMemcpyAsync(CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream) {
  return memcpy((void*)target, (void*)source, bytes), CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char byte, size_t bytes, CUstream) {
  if (getenv("CPU_RUNTIME")) return memset((void*)target, byte, bytes), CUDA_SUCCESS;
  return printf("fill target=%llu byte=%d bytes=%zu\n", target, byte, bytes), CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* made, const void* image) {
  const auto& elf = *static_cast<const Elf64_Ehdr*>(image);
  if (memcmp(elf.e_ident, ELFMAG, SELFMAG)) return CUDA_ERROR_INVALID_IMAGE;
  auto* module = new Module;
  if (elf.e_machine != EM_CUDA) {
    const int file = memfd_create("module", 0);
    if (write(file, image, elf.e_shoff + elf.e_shnum * elf.e_shentsize) < 0) abort();
    module->library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
  }
  return give(made, CUmodule(module));
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* symbol) {
  reinterpret_cast<Module*>(module)->symbol = symbol;
  return give(function, CUfunction(module));
}

CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t*, CUmodule module, const char* symbol) {
  return give(address, CUdeviceptr(dlsym(reinterpret_cast<Module*>(module)->library, symbol)));
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute, CUfunction) { return give(value, 0); }
CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int) { return CUDA_SUCCESS; }

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType dtype, cuuint32_t rank,
                                void* address, const cuuint64_t* shape, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t* steps,
                                CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  printf("map dtype=%d address=%zu swizzle=%d", dtype, size_t(address), swizzle);
  print("shape", shape, rank), print("strides", strides, rank - 1), print("steps", steps, rank);
  print("box", box, rank), puts("");
  return memset(map, 0xab, sizeof *map), CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap* map, CUtensorMapDataType dtype, cuuint32_t rank,
                                 void* address, const cuuint64_t* shape, const cuuint64_t* strides,
                                 const int* lower, const int* upper, cuuint32_t channels,
                                 cuuint32_t pixels, const cuuint32_t* steps, CUtensorMapInterleave,
                                 CUtensorMapSwizzle swizzle, CUtensorMapL2promotion,
                                 CUtensorMapFloatOOBfill) {
  printf("map dtype=%d address=%zu swizzle=%d", dtype, size_t(address), swizzle);
  print("shape", shape, rank), print("strides", strides, rank - 1), print("steps", steps, rank);
  printf(" box=%u,%u", channels, pixels);
  print("lower", lower, rank - 2), print("upper", upper, rank - 2), puts("");
  return memset(map, 0xcd, sizeof *map), CUDA_SUCCESS;
}

// SIZES lists the bytes of each argument that is to be printed.
CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments,
                          void**) {
  if (!current) return CUDA_ERROR_INVALID_CONTEXT;
  const Module& module = *reinterpret_cast<Module*>(function);
  printf("launch stream=%zu shared=%u", size_t(config->hStream), config->sharedMemBytes);
  print("grid", &config->gridDimX, 3), print("block", &config->blockDimX, 3);
  for (const auto* each = config->attrs; each < config->attrs + config->numAttrs; ++each) {
    const bool is_cluster = each->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    const bool is_cooperative = each->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
    print(is_cluster       ? "cluster"
          : is_cooperative ? "cooperative"
                           : "overlap",
          &each->value.clusterDim.x, is_cluster ? 3 : 1);
  }
  void** argument = arguments;
  for (char* sizes = getenv("SIZES"); sizes && *sizes; ++argument) {
    const auto label = "argument" + std::to_string(argument - arguments);
    print(label.c_str(), static_cast<unsigned char*>(*argument), strtol(sizes, &sizes, 10));
  }
  puts("");
  if (!module.library) return CUDA_SUCCESS;
  unsigned extents[9] = {};
  memcpy(extents, &config->gridDimX, 7 * sizeof(unsigned));
  extents[7] = 1;
  void* run = dlsym(dlopen(getenv("CPU_RUNTIME"), RTLD_NOW), "autotune_launch");
  const void* kernel = dlsym(module.library, module.symbol.c_str());
  return reinterpret_cast<char* (*)(const void*, unsigned*, void**)>(run)(kernel, extents,
                                                                          arguments)
             ? CUDA_ERROR_LAUNCH_FAILED
             : CUDA_SUCCESS;
}

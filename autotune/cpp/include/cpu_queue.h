// Launches the CPU back end's libraries, as backends/cpu/backend.py does.
#pragma once

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <initializer_list>
#include <mutex>
#include <thread>
#include <vector>

#include "arguments.h"

// A package for a GPU can have layers on the CPU too.
namespace autotune::launch::cpu {

struct Card {
  std::string name;
  int capability, multiprocessors, shared_bytes, l2_bytes;
};

struct Kernel {
  const char* image;
  size_t image_bytes;
  const char* symbol;
  bool is_cooperative;
  std::mutex lock = {};
  void* library = nullptr;

  // The caller holds the lock.
  void* find(const char* name) {
    if (!library) {
      // The file stays open, or the next would get its name and be taken for the same library.
      const int file = memfd_create("autotune", MFD_CLOEXEC);
      if (file < 0 || ::write(file, image, image_bytes) != ssize_t(image_bytes)) {
        throw std::runtime_error(std::string("cannot load a kernel: ") + std::strerror(errno));
      }
      library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
    }
    if (void* found = library ? dlsym(library, name) : nullptr) return found;
    throw std::runtime_error(std::string("cannot load a kernel: ") + dlerror());
  }
};

class Queue {
 public:
  // `runtime` is the library of backends/cpu/runtime.cpp.
  explicit Queue(Kernel& runtime) {
    std::lock_guard<std::mutex> held(runtime.lock);
    run = reinterpret_cast<decltype(run)>(runtime.find("autotune_launch"));
  }

  // The kernels use every instruction of the processor that they were compiled on.
  static void require(const Card& wanted) {
    static const std::string name = processor();
    if (name.empty() || name == wanted.name) return;
    throw std::runtime_error("this was exported for " + wanted.name + ", and cannot run on " +
                             name);
  }

  void zero(void* target, size_t bytes) const { std::fill_n(static_cast<char*>(target), bytes, 0); }

  void launch(Kernel& kernel, const Geometry& geometry, void** arguments,
              std::initializer_list<Constant> constants) const {
    const auto &grid = geometry.grid, &block = geometry.block;
    static const unsigned long long cores = std::max(std::thread::hardware_concurrency(), 1u);
    const unsigned workers = std::min(cores, 1ull * grid[0] * grid[1] * grid[2]);
    const unsigned extents[] = {
        grid[0], grid[1], grid[2], block[0], block[1], block[2], geometry.shared_bytes,
        workers, false};

    std::unique_lock<std::mutex> held(kernel.lock);
    const void* entry = kernel.find(kernel.symbol);
    // The variables get their initial values back afterwards, for a launch with a shorter operand.
    std::vector<std::pair<char*, std::string>> initial;
    for (const Constant& constant : constants) {
      char* variable = static_cast<char*>(kernel.find(constant.symbol));
      initial.emplace_back(variable, std::string(variable, constant.bytes));
      std::copy_n(static_cast<const char*>(constant.source), constant.bytes, variable);
    }
    if (initial.empty()) held.unlock();
    const char* complaint = run(entry, extents, arguments);
    for (const auto& [variable, bytes] : initial) bytes.copy(variable, bytes.size());
    if (complaint) throw std::runtime_error(complaint);
  }

 private:
  const char* (*run)(const void* kernel, const unsigned* extents, void** arguments);

  static std::string processor() {
    std::ifstream lines("/proc/cpuinfo");
    for (std::string line; std::getline(lines, line);) {
      if (line.rfind("model name", 0) == 0) return line.substr(line.find(": ") + 2);
    }
    return "";
  }
};

}  // namespace autotune::launch::cpu

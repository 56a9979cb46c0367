// The running block, as the kernel and the runtime both see it.
#pragma once

namespace autotune::host {

constexpr unsigned whole_block = 0;

// One block runs on one host thread. Its CUDA threads run in turn, each until it ends or waits.
struct Block {
  dim3 grid, size, index;
  unsigned threads;
  unsigned started;  // how many threads have begun
  bool backwards;    // whether they take turns from last to first, which shows up races
  void* dynamic_shared;
  const void* posted[1024];  // what each thread shows its warp during an exchange
  // Suspends `thread` until the `lanes` of its warp, or the whole block, have waited or ended.
  void (*wait)(Block& block, unsigned thread, unsigned lanes);

  unsigned in_order(unsigned turn, unsigned count) const {
    return backwards ? count - 1 - turn : turn;
  }
};

struct Kernel {
  void (*run_threads)(Block& block, void** arguments);
  int parameters;
  const int* sizes;
};

// One variable, because each one in a shared library costs a look-up.
static thread_local struct {
  Block* block;
  unsigned thread;
  uint3 thread_index;
} current;

inline void wait_for(unsigned lanes) {
  const auto self = current;
  self.block->wait(*self.block, self.thread, lanes);
  current = self;
}

// What `extern __shared__ Type name[];` is bound to.
struct DynamicShared {
  template <class Array>
  operator Array&() const {
    return *static_cast<Array*>(current.block->dynamic_shared);
  }
};

}  // namespace autotune::host

#define threadIdx (autotune::host::current.thread_index)
#define blockIdx (autotune::host::current.block->index)
#define blockDim (autotune::host::current.block->size)
#define gridDim (autotune::host::current.block->grid)

inline void __syncthreads() { autotune::host::wait_for(autotune::host::whole_block); }
inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_block() {}
inline void __trap() { __builtin_trap(); }

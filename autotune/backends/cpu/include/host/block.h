// The running block, as the kernel and the runtime both see it.
#pragma once

namespace autotune::host {

// Whom a thread waits for: a mask of its warp's lanes, the whole block, or, with only upper bits
// set, whichever lanes wait with the same bits.
using Waiters = unsigned long long;
constexpr Waiters whole_block = 0;
constexpr Waiters whole_grid = ~0ull;  // One thread waits so for its whole block.

// One block runs on one host thread. Its CUDA threads run in turn, each until it ends or waits.
struct Block {
  dim3 grid, size, index;
  unsigned threads;
  unsigned started;   // how many threads have begun
  bool backwards;     // whether they take turns from last to first, which shows up races
  unsigned released;  // the lanes whose wait ended last
  int votes;
  void* dynamic_shared;
  const void* posted[1024];  // what each thread shows its warp during an exchange
  // Suspends `thread` until the `lanes` of its warp, or the whole block, have waited or ended.
  void (*wait)(Block& block, unsigned thread, Waiters lanes);

  unsigned in_order(unsigned turn, unsigned count) const {
    return backwards ? count - 1 - turn : turn;
  }
};

struct Kernel {
  void (*run_threads)(Block& block, void** arguments);
};

// One variable, because each one in a shared library costs a look-up.
static thread_local struct {
  Block* block;
  unsigned thread;
  uint3 thread_index;
} current;

inline void wait_for(Waiters lanes) {
  const auto self = current;
  self.block->wait(*self.block, self.thread, lanes);
  current = self;
}

// What `extern __shared__ Type name[];` in a function is bound to.
struct DynamicShared {
  template <class Array>
  operator Array&() const {
    return *static_cast<Array*>(current.block->dynamic_shared);
  }
};

// Outside a function, that declaration becomes a pointer, which one of these sets for each block.
struct SharedBinding {
  static inline SharedBinding* all;
  void (*bind)(void* dynamic_shared);
  SharedBinding* next;

  SharedBinding(void (*bind)(void*)) : bind(bind), next(all) { all = this; }
};

}  // namespace autotune::host

#define __AUTOTUNE_BUILT_IN(name, value) \
  static inline __attribute__((always_inline)) const auto& name() { return value; }
__AUTOTUNE_BUILT_IN(__thread_index, autotune::host::current.thread_index)
__AUTOTUNE_BUILT_IN(__block_index, autotune::host::current.block->index)
__AUTOTUNE_BUILT_IN(__block_size, autotune::host::current.block->size)
__AUTOTUNE_BUILT_IN(__grid_size, autotune::host::current.block->grid)
#undef __AUTOTUNE_BUILT_IN

#define threadIdx (::__thread_index())
#define blockIdx (::__block_index())
#define blockDim (::__block_size())
#define gridDim (::__grid_size())

inline void __syncthreads() { autotune::host::wait_for(autotune::host::whole_block); }
inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_system() { __threadfence(); }
inline void __nanosleep(unsigned) {}
inline void __threadfence_block() {}
inline void __trap() { __builtin_trap(); }

inline int __syncthreads_count(int vote) {
  int& votes = autotune::host::current.block->votes;
  votes += vote != 0;
  __syncthreads();
  const int count = votes;
  __syncthreads();
  votes = 0;
  __syncthreads();
  return count;
}
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
inline int __syncthreads_and(int vote) { return __syncthreads_count(!vote) == 0; }

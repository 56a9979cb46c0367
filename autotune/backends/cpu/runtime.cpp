// Runs a kernel's grid on the host.
//
// Host threads take blocks from a shared counter. Within a block, CUDA threads run one after
// another on a fiber. One that waits keeps its fiber, and a new fiber carries on with the rest.
// When none can run, the warps whose lanes have all arrived are released, or else the whole block.
#include <link.h>
#include <pthread.h>

#include "include/host/fiber.h"
#include "include/host/grid.h"

namespace autotune::host {
namespace {

constexpr size_t stack_bytes = 1 << 18;
constexpr size_t shared_bytes = 1 << 18;
constexpr unsigned most_threads = 1024;

struct Fiber {
  Context context;
  char* stack;
};

struct Span {
  void* start;
  size_t bytes;
};

// The calling thread's copy of the thread-local variables in the library that holds `code`.
Span thread_locals(const void* code) {
  Span span = {const_cast<void*>(code), 0};
  const auto visit = [](dl_phdr_info* library, size_t, void* found) -> int {
    Span& span = *static_cast<Span*>(found);
    const size_t offset = reinterpret_cast<size_t>(span.start) - library->dlpi_addr;
    size_t bytes = 0;
    bool holds_code = false;
    for (int i = 0; i < library->dlpi_phnum; ++i) {
      const auto& segment = library->dlpi_phdr[i];
      holds_code |= segment.p_type == PT_LOAD && offset - segment.p_vaddr < segment.p_memsz;
      if (segment.p_type == PT_TLS) bytes = segment.p_memsz;
    }
    if (holds_code && library->dlpi_tls_data) span = {library->dlpi_tls_data, bytes};
    return holds_code;
  };
  dl_iterate_phdr(visit, &span);
  return span;
}

class Scheduler : Block {
 public:
  Scheduler* next_idle;

  void run(Grid& launched) {
    active = this;
    launch = &launched;
    grid = launch->geometry.grid;
    size = launch->geometry.block;
    threads = size.x * size.y * size.z;
    backwards = launch->geometry.backwards;
    wait = suspend;
    // Ending at the fence makes an overrun fault.
    const size_t used = (launch->geometry.shared_bytes + 15) / 16 * 16;
    dynamic_shared = shared + shared_bytes - used;
    const Span static_shared = find_static_shared();

    // In a grid that may wait, no host thread may hold a second block.
    const unsigned long long blocks = launch->blocks;
    const unsigned long long batch =
        blocks <= Grid::most_workers ? 1 : 1 + blocks / (64 * launch->geometry.workers);
    for (;;) {
      const auto first = __atomic_fetch_add(&launch->next_block, batch, __ATOMIC_RELAXED);
      if (first >= blocks) return;
      for (auto turn = first; turn < min(first + batch, blocks); ++turn) {
        const auto block = backwards ? blocks - 1 - turn : turn;
        index = dim3(block % grid.x, block / grid.x % grid.y, block / grid.x / grid.y);
        // Shared memory that is read unwritten gives NaN.
        memset(dynamic_shared, 0xff, used);
        memset(static_shared.start, 0xff, static_shared.bytes);
        if (!run_block()) return abandon("threads wait at different barriers, and none can go on");
        launch->note_ended_block();
      }
    }
  }

  void release_stacks() {
    for (Fiber& fiber : fibers) {
      if (fiber.stack) munmap(fiber.stack - fence_bytes, stack_bytes + 2 * fence_bytes);
      fiber.stack = nullptr;
    }
  }

 private:
  static inline thread_local Scheduler* active;

  Grid* launch;
  char* shared = fenced_memory(shared_bytes);
  Context home;
  Fiber fibers[most_threads];
  Fiber* running;
  struct {
    Fiber* fiber;  // null unless the thread is waiting
    Waiters lanes;
  } waits[most_threads];
  unsigned waiting;

  // A kernel's `__shared__` variables are thread-local, and are allocated on first use.
  Span find_static_shared() {
    started = threads;
    launch->kernel.run_threads(*this, launch->arguments);
    return thread_locals(reinterpret_cast<const void*>(launch->kernel.run_threads));
  }

  bool run_block() {
    started = votes = 0;
    for (Fiber* fiber = fibers; started < threads; ++fiber) {
      if (!fiber->stack) fiber->stack = fenced_memory(stack_bytes);
      // Stacks that all began at one page offset would evict each other from the cache.
      const size_t stagger = (fiber - fibers) % 64 * 320;
      fiber->context.prepare(fiber->stack, stack_bytes - stagger, fiber_main);
      enter(fiber);
    }
    while (waiting) {
      bool moved = false;
      const unsigned warps = (threads + warpSize - 1) / warpSize;
      for (unsigned turn = 0; turn < warps; ++turn) {
        while (release_lanes(in_order(turn, warps) * warpSize)) moved = true;
      }
      if (!moved && !release_block()) return false;
    }
    return true;
  }

  // Resumes one group of the warp's lanes that is complete: each waits for that group, or has
  // ended.
  bool release_lanes(unsigned warp) {
    unsigned live = 0;
    for (int lane = 0; lane < warpSize; ++lane)
      live |= unsigned(!!waits[warp + lane].fiber) << lane;
    for (unsigned untried = live; untried;) {
      const Waiters lanes = waits[warp + __builtin_ctz(untried)].lanes;
      unsigned arrived = 0;
      for (int lane = 0; lane < warpSize; ++lane) {
        arrived |= unsigned(waits[warp + lane].lanes == lanes) << lane;
      }
      arrived &= live;
      untried &= ~arrived;
      if (lanes == whole_block || (lanes & live & ~arrived)) continue;
      released = arrived;
      for (int turn = 0; turn < warpSize; ++turn) {
        const unsigned lane = in_order(turn, warpSize);
        if (arrived >> lane & 1) resume(warp + lane);
      }
      return true;
    }
    return false;
  }

  bool release_block() {
    for (unsigned thread = 0; thread < threads; ++thread) {
      if (waits[thread].fiber && waits[thread].lanes != whole_block) return false;
    }
    for (unsigned turn = 0; turn < threads; ++turn) {
      const unsigned thread = in_order(turn, threads);
      if (waits[thread].fiber) resume(thread);
    }
    return true;
  }

  void resume(unsigned thread) {
    Fiber* fiber = waits[thread].fiber;
    waits[thread].fiber = nullptr;
    --waiting;
    enter(fiber);
  }

  void enter(Fiber* fiber) {
    running = fiber;
    switch_context(home, fiber->context);
  }

  void abandon(const char* complaint) {
    launch->abandon(complaint);
    __builtin_memset(waits, 0, sizeof waits);
    __builtin_memset(posted, 0, sizeof posted);
    waiting = 0;
  }

  static void fiber_main() {
    Scheduler& self = *active;
    self.launch->kernel.run_threads(self, self.launch->arguments);
    switch_context(self.running->context, self.home);
  }

  static void suspend(Block& block, unsigned thread, Waiters lanes) {
    Scheduler& self = static_cast<Scheduler&>(block);
    if (lanes == whole_grid) return self.launch->wait();
    self.waits[thread] = {self.running, lanes};
    ++self.waiting;
    switch_context(self.running->context, self.home);
  }
};

// Schedulers are reused, because their stacks are slow to map.
pthread_mutex_t idle_lock = PTHREAD_MUTEX_INITIALIZER;
Scheduler* idle;

// The thread that held the lock does not exist in a forked child.
const int fork_handlers =
    pthread_atfork([] { pthread_mutex_lock(&idle_lock); }, [] { pthread_mutex_unlock(&idle_lock); },
                   [] { pthread_mutex_unlock(&idle_lock); });

void* work(void* launched) {
  Grid& grid = *static_cast<Grid*>(launched);
  pthread_mutex_lock(&idle_lock);
  Scheduler* scheduler = idle ? idle : new Scheduler();
  idle = scheduler->next_idle;
  pthread_mutex_unlock(&idle_lock);

  scheduler->run(grid);
  // Such a grid needs many schedulers, whose stacks would pile up.
  if (__atomic_load_n(&grid.has_waited, __ATOMIC_RELAXED)) scheduler->release_stacks();

  pthread_mutex_lock(&idle_lock);
  scheduler->next_idle = idle;
  idle = scheduler;
  pthread_mutex_unlock(&idle_lock);
  return nullptr;
}

}  // namespace

// Returns null, or what went wrong.
extern "C" __attribute__((visibility("default"))) const char* autotune_launch(
    const Kernel& kernel, const Geometry& geometry, void** arguments) {
  Grid grid(kernel, geometry, arguments, work);
  grid.run();
  return grid.complaint;
}

}  // namespace autotune::host

// The runtime is built and cached as kernels are, and each of those exports one.
__global__ void nothing() {}

// One launch, as its host threads share it. Only the runtime includes this.
#pragma once

#include <pthread.h>

namespace autotune::host {

struct Geometry {
  dim3 grid, block;
  unsigned shared_bytes, workers, backwards;
};

// A block that waits for the grid keeps its host thread, so it starts another for the next block.
class Grid {
 public:
  static constexpr unsigned most_workers = 256;
  static constexpr unsigned most_waiting_threads = 16384;  // Each stack takes memory mappings.

  const Kernel& kernel;
  const Geometry& geometry;
  void** const arguments;
  const unsigned long long blocks = 1ull * geometry.grid.x * geometry.grid.y * geometry.grid.z;
  unsigned long long next_block = 0;
  const char* complaint = nullptr;
  bool has_waited = false;

  Grid(const Kernel& kernel, const Geometry& geometry, void** arguments, void* (*work)(void*))
      : kernel(kernel), geometry(geometry), arguments(arguments), work(work) {}

  void run() {
    pthread_mutex_lock(&lock);
    while (helpers + 1 < min(geometry.workers, most_workers) && add_helper()) continue;
    pthread_mutex_unlock(&lock);
    work(this);
    for (unsigned joined = 0;; ++joined) {  // Those that still run may add more.
      pthread_mutex_lock(&lock);
      const bool are_all_joined = joined == helpers;
      pthread_mutex_unlock(&lock);
      if (are_all_joined) return;
      pthread_join(threads[joined], nullptr);
    }
  }

  // Returns when every block has called this, or when that cannot happen.
  void wait() {
    pthread_mutex_lock(&lock);
    __atomic_store_n(&has_waited, true, __ATOMIC_RELAXED);
    const dim3 size = geometry.block;
    if (blocks > most_workers || blocks * size.x * size.y * size.z > most_waiting_threads) {
      complain("on the CPU, grid.sync() can have at most 256 blocks and 16,384 threads in all");
    } else if (!has_ended && helpers + 1 < blocks && !add_helper()) {
      complain("there are too few host threads for grid.sync()");
    }
    const unsigned long long goal = (arrivals++ / blocks + 1) * blocks;
    if (arrivals == goal) pthread_cond_broadcast(&changed);
    while (arrivals < goal && !complaint) {
      if (has_ended) {
        complain("a block has ended, while others wait for it in grid.sync()");
      } else {
        pthread_cond_wait(&changed, &lock);
      }
    }
    pthread_mutex_unlock(&lock);
  }

  void note_ended_block() {
    if (__atomic_load_n(&has_ended, __ATOMIC_ACQUIRE)) return;
    pthread_mutex_lock(&lock);
    __atomic_store_n(&has_ended, true, __ATOMIC_RELEASE);
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
  }

  void abandon(const char* reason) {
    pthread_mutex_lock(&lock);
    complain(reason);
    pthread_mutex_unlock(&lock);
  }

 private:
  void* (*work)(void*);
  pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
  pthread_t threads[most_workers];
  unsigned helpers = 0;
  unsigned long long arrivals = 0;
  bool has_ended = false;

  bool add_helper() {
    return pthread_create(&threads[helpers], nullptr, work, this) == 0 && ++helpers;
  }

  void complain(const char* reason) {
    if (!complaint) complaint = reason;
    pthread_cond_broadcast(&changed);
  }
};

}  // namespace autotune::host

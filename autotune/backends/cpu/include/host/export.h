// Turns a `__global__` function into the `Kernel` that the runtime launches.
#pragma once

namespace autotune::host {

template <int... positions>
struct Positions {};

template <auto function, class = decltype(function)>
struct Exported;

template <auto function, class... Parameters>
struct Exported<function, void (*)(Parameters...)> {
  template <int... positions>
  static void call(void** arguments, Positions<positions...> = {}) {
    if constexpr (sizeof...(positions) < sizeof...(Parameters)) {
      call(arguments, Positions<positions..., sizeof...(positions)>());
    } else {
      function(*static_cast<Parameters*>(arguments[positions])...);
    }
  }

  // Runs threads that have not begun. If one waits, the runtime calls this again on another stack,
  // so a kernel without barriers is a plain loop.
  static void run_threads(Block& block, void** arguments) {
    const dim3 size = block.size;
    const bool flat = size.x == block.threads;
    current.block = &block;
    for (auto* each = SharedBinding::all; each; each = each->next) each->bind(block.dynamic_shared);
    while (block.started < block.threads) {
      const unsigned thread = block.in_order(block.started++, block.threads);
      current = {&block, thread, {thread, 0, 0}};
      if (!flat) {
        current.thread_index = {thread % size.x, thread / size.x % size.y,
                                thread / size.x / size.y};
      }
      call(arguments);
    }
  }
};

}  // namespace autotune::host

template <auto function>
constexpr autotune::host::Kernel __autotune_export = {
    autotune::host::Exported<function>::run_threads};

#define __AUTOTUNE_EXPORT(...)                                        \
  __attribute__((__visibility__("default"))) auto __autotune_kernel = \
      __autotune_export<__VA_ARGS__>;

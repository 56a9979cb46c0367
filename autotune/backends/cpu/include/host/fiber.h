// A stack that can be left and resumed. Only the runtime includes this.
#pragma once

#include <sys/mman.h>

namespace autotune::host {

constexpr size_t fence_bytes = 1 << 16;

// `bytes` of memory, with unreadable fences on both sides.
inline char* fenced_memory(size_t bytes) {
  void* region = mmap(nullptr, bytes + 2 * fence_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (region == MAP_FAILED) __builtin_trap();
  char* start = static_cast<char*>(region) + fence_bytes;
  mprotect(start, bytes, PROT_READ | PROT_WRITE);
  return start;
}

}  // namespace autotune::host

#if defined(__x86_64__) && !defined(AUTOTUNE_PORTABLE_FIBERS)

namespace autotune::host {

// Several times faster than ucontext, which makes a system call at each switch.
struct Context {
  void** stack_pointer;

  void prepare(char* stack, size_t bytes, void (*entry)()) {
    void** top = reinterpret_cast<void**>(stack + bytes);
    top[-1] = nullptr;  // `entry` never returns
    top[-2] = reinterpret_cast<void*>(entry);
    stack_pointer = top - 2 - 6;  // below the six registers that a switch pops
  }
};

__attribute__((naked, noipa)) static void switch_context(Context& from, Context& to) {
  asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
      "mov %rsp, (%rdi); mov (%rsi), %rsp;"
      "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
}

}  // namespace autotune::host

#else

#include <ucontext.h>

namespace autotune::host {

struct Context {
  ucontext_t state;

  void prepare(char* stack, size_t bytes, void (*entry)()) {
    getcontext(&state);
    state.uc_stack.ss_sp = stack;
    state.uc_stack.ss_size = bytes;
    makecontext(&state, entry, 0);
  }
};

static void switch_context(Context& from, Context& to) { swapcontext(&from.state, &to.state); }

}  // namespace autotune::host

#endif

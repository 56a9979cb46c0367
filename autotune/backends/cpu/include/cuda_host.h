// CUDA C++ for the host compiler. It comes before every kernel on the CPU back end, so it includes
// no standard header: those would take longer to compile than the kernel.
//
// A macro is expanded among the tunables' macros, so its body uses only names that are reserved.
#pragma once

#define __global__
#define __device__
#define __host__
#define __constant__ __attribute__((__visibility__("protected")))
#define __grid_constant__
#define __forceinline__ inline __attribute__((__always_inline__))
#define __noinline__ __attribute__((__noinline__))
#define __launch_bounds__(...)
#define __maxnreg__(...)
#define __align__(bytes) __attribute__((__aligned__(bytes)))
#define __builtin_assume(condition) ((void)0)
#define NULL __null
#define assert(condition) ((condition) ? (void)0 : __autotune_fail(__FILE__, __LINE__, #condition))

using size_t = decltype(sizeof 0);
using ptrdiff_t = __PTRDIFF_TYPE__;

extern "C" void* memcpy(void*, const void*, size_t) noexcept;
extern "C" void* memset(void*, int, size_t) noexcept;
extern "C" int dprintf(int, const char*, ...);

// Unbuffered, so that what was printed before a fault is seen.
template <class... Values>
inline int printf(const char* format, Values... values) {
  return dprintf(1, format, values...);
}

[[noreturn]] inline void __autotune_fail(const char* file, int line, const char* condition) {
  dprintf(2, "%s:%d: assertion `%s` failed\n", file, line, condition);
  __builtin_abort();
}

// These are defined by cuda_fp16.h and cuda_bf16.h, and named by autotune_parameters.h.
namespace autotune::host {
template <class Raw>
struct Small;
template <class Raw>
struct Pair;
}  // namespace autotune::host
using __half = autotune::host::Small<struct __half_raw>;
using __half2 = autotune::host::Pair<__half_raw>;
using __nv_bfloat16 = autotune::host::Small<struct __nv_bfloat16_raw>;
using __nv_bfloat162 = autotune::host::Pair<__nv_bfloat16_raw>;

#include "host/vectors.h"
#include "host/block.h"
#include "host/warp.h"
#include "host/atomics.h"
#include "host/bits.h"
#include "host/maths.h"
#include "host/memory.h"
#include "host/half_bits.h"
#include "host/export.h"

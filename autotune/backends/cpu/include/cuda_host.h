// CUDA C++ for the host compiler. It comes before every kernel on the CPU back end, so it includes
// no standard header: those would take longer to compile than the kernel.
#pragma once

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

using size_t = decltype(sizeof 0);

extern "C" void* memcpy(void*, const void*, size_t) noexcept;

#include "host/vectors.h"
#include "host/block.h"
#include "host/warp.h"
#include "host/atomics.h"
#include "host/maths.h"
#include "host/half_bits.h"
#include "host/export.h"

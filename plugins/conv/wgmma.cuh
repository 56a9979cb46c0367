// A warpgroup's asynchronous matrix product, with both factors in shared memory. sm_90a only.
#pragma once

#include "conv.cuh"

// Rows of `row_bytes` terms, swizzled as the tensor memory accelerator writes them. The swizzle is
// a function of the address, so a factor may start at any row, and at any 32 bytes within one.
template <int row_bytes>
__device__ __forceinline__ unsigned long long swizzled_rows(unsigned shared) {
  constexpr unsigned long long mode = row_bytes == 128 ? 1 : row_bytes == 64 ? 2 : 3;
  constexpr unsigned long long eight_rows = 8 * row_bytes / 16;
  return mode << 62 | eight_rows << 32 | 1 << 16 | shared / 16;
}

// clang-format off
#define NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define NAMES_32 NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_64 NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
                          ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define SUMS_32(i) SUMS_16(i), SUMS_16(i + 16)
#define SUMS_64(i) SUMS_32(i), SUMS_32(i + 32)

#define WGMMA(shape, count, factors, keep, options)                                       \
  asm volatile("{ .reg .pred keep; setp.ne.b32 keep, " keep ", 0;\n"                      \
               "wgmma.mma_async.sync.aligned." shape " {" NAMES_##count "}, " factors     \
               ", keep, " options "; }"                                                   \
               : SUMS_##count(0) : "l"(left), "l"(right), "r"(int(accumulate)))

#define MULTIPLY_ADD(columns, count, factors, keep)                                              \
  __device__ __forceinline__ void multiply_add(float (&sums)[count], unsigned long long left,    \
                                               unsigned long long right, bool accumulate) {      \
    if constexpr (sizeof(Element) == 4) {                                                        \
      WGMMA("m64n" #columns "k8.f32.tf32.tf32", count, factors, keep, "1, 1");                   \
    } else if constexpr (BFLOAT) {                                                               \
      WGMMA("m64n" #columns "k16.f32.bf16.bf16", count, factors, keep, "1, 1, 0, 0");            \
    } else {                                                                                     \
      WGMMA("m64n" #columns "k16.f32.f16.f16", count, factors, keep, "1, 1, 0, 0");              \
    }                                                                                            \
  }

// 64 rows by twice as many columns as there are sums, 32 bytes deep. Sum 4j + 2h + e of a lane is
// at row 16 warp + 8h + lane / 4, and column 8j + 2 (lane % 4) + e.
MULTIPLY_ADD(32, 16, "%16, %17", "%18")
MULTIPLY_ADD(64, 32, "%32, %33", "%34")
MULTIPLY_ADD(128, 64, "%64, %65", "%66")
// clang-format on

__device__ __forceinline__ void begin_products() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until no more than `pending` committed groups are still running.
template <int pending>
__device__ __forceinline__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

// Keeps the compiler from using a sum before the wait that precedes this.
__device__ __forceinline__ void pin(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }

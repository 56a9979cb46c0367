// A warpgroup's asynchronous matrix multiply-accumulate (`wgmma`), which only sm_90 has.
//
// One MMA has M = 64, 32 bytes of K, and an N of twice a lane's accumulators. Accumulator
// 4j + 2h + e of a lane is at row 16 warp + 8h + lane / 4, and column 8j + 2 (lane % 4) + e.
#pragma once

#include <autotune/mma.cuh>
#include <autotune/same_type.cuh>

namespace autotune {

// Describes A or B in shared memory. Adding n to a descriptor moves its start by 16 n bytes.
using MatrixDescriptor = unsigned long long;

// Describes rows of `row_bytes`, swizzled as the TMA writes them. The swizzle is a function of the
// address, so an operand may start at any row, and at any 32 bytes within one. An MN-major operand
// that is wider than a row continues `leading_bytes` later. Each 8 rows start `eight_rows_bytes`
// after the last.
template <int row_bytes>
__device__ __forceinline__ MatrixDescriptor matrix_descriptor(
    unsigned shared, unsigned leading_bytes = 16, unsigned eight_rows_bytes = 8 * row_bytes) {
  constexpr MatrixDescriptor mode = row_bytes == 128 ? 1 : row_bytes == 64 ? 2 : 3;
  const MatrixDescriptor eight_rows = eight_rows_bytes / 16;
  return mode << 62 | eight_rows << 32 | leading_bytes / 16 << 16 |
         shared % (1 << 18) / 16;  // higher bits are the block's rank in its cluster
}

// Describes a K-major operand with no swizzle. It is made of blocks of 8 rows by 16 bytes, each in
// one piece. The next block along K starts `k_bytes` later, and the next 8 rows `mn_bytes` later.
__device__ __forceinline__ MatrixDescriptor unswizzled_descriptor(unsigned shared, unsigned k_bytes,
                                                                  unsigned mn_bytes) {
  return MatrixDescriptor(mn_bytes / 16) << 32 | k_bytes / 16 << 16 | shared % (1 << 18) / 16;
}

// The address at which the TMA's swizzle puts the 16 bytes that would otherwise be at `shared`.
template <int row_bytes>
__device__ __forceinline__ unsigned swizzled(unsigned shared) {
  return shared ^ shared / 128 % (row_bytes / 16) * 16;
}

// clang-format off
#define AUTOTUNE_NAMES_8 "%0,%1,%2,%3,%4,%5,%6,%7"
#define AUTOTUNE_NAMES_16 AUTOTUNE_NAMES_8 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define AUTOTUNE_NAMES_24 AUTOTUNE_NAMES_16 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define AUTOTUNE_NAMES_32 AUTOTUNE_NAMES_24 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define AUTOTUNE_NAMES_48 AUTOTUNE_NAMES_32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define AUTOTUNE_NAMES_64 AUTOTUNE_NAMES_48 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define AUTOTUNE_NAMES_80 AUTOTUNE_NAMES_64 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"
#define AUTOTUNE_NAMES_96 AUTOTUNE_NAMES_80 ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define AUTOTUNE_NAMES_112 AUTOTUNE_NAMES_96 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111"
#define AUTOTUNE_NAMES_128 AUTOTUNE_NAMES_112 ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define AUTOTUNE_ACC_4(i) "+f"(acc[i]), "+f"(acc[i + 1]), "+f"(acc[i + 2]), "+f"(acc[i + 3])
#define AUTOTUNE_ACC_8(i) AUTOTUNE_ACC_4(i), AUTOTUNE_ACC_4(i + 4)
#define AUTOTUNE_ACC_16(i) AUTOTUNE_ACC_8(i), AUTOTUNE_ACC_8(i + 8)
#define AUTOTUNE_ACC_24(i) AUTOTUNE_ACC_16(i), AUTOTUNE_ACC_8(i + 16)
#define AUTOTUNE_ACC_32(i) AUTOTUNE_ACC_16(i), AUTOTUNE_ACC_16(i + 16)
#define AUTOTUNE_ACC_48(i) AUTOTUNE_ACC_32(i), AUTOTUNE_ACC_16(i + 32)
#define AUTOTUNE_ACC_64(i) AUTOTUNE_ACC_32(i), AUTOTUNE_ACC_32(i + 32)
#define AUTOTUNE_ACC_80(i) AUTOTUNE_ACC_64(i), AUTOTUNE_ACC_16(i + 64)
#define AUTOTUNE_ACC_96(i) AUTOTUNE_ACC_64(i), AUTOTUNE_ACC_32(i + 64)
#define AUTOTUNE_ACC_112(i) AUTOTUNE_ACC_64(i), AUTOTUNE_ACC_48(i + 64)
#define AUTOTUNE_ACC_128(i) AUTOTUNE_ACC_64(i), AUTOTUNE_ACC_64(i + 64)

#define AUTOTUNE_WGMMA(columns, count, types, keep, operands, options, ...)                        \
  asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %" #keep ", 0;\n"                            \
               "wgmma.mma_async.sync.aligned.m64n" #columns types " {" AUTOTUNE_NAMES_##count "}," \
               operands ", keep, 1, 1" options "; }"                                               \
               : AUTOTUNE_ACC_##count(0) : "r"(int(accumulate)), "l"(b), __VA_ARGS__)

#define AUTOTUNE_WGMMA_RS(columns, count, types, options, descriptor, w, x, y, z)                 \
  AUTOTUNE_WGMMA(columns, count, types, count, "{%" #w ",%" #x ",%" #y ",%" #z "},%" #descriptor, \
                 options, "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))

// The asm operands after the accumulators have the numbers `count`, `r`, and `w` to `z`.
#define AUTOTUNE_DEFINE_WGMMA(columns, count, r, w, x, y, z)                                      \
  template <class Input, bool a_mn_major = false, bool b_mn_major = a_mn_major>                   \
  __device__ __forceinline__ void wgmma(float (&acc)[count], MatrixDescriptor a,                  \
                                        MatrixDescriptor b, bool accumulate = true) {             \
    static_assert(!(a_mn_major || b_mn_major) || sizeof(Input) == 2);                             \
    if constexpr (is_same_type<Input, float>) {                                                   \
      AUTOTUNE_WGMMA(columns, count, "k8.f32.tf32.tf32", count, "%" #w ",%" #r, "", "l"(a));      \
    } else if constexpr (is_same_type<Input, bfloat16>) {                                         \
      AUTOTUNE_WGMMA(columns, count, "k16.f32.bf16.bf16", count, "%" #w ",%" #r,                  \
                     ",%" #x ",%" #y, "l"(a), "n"(int(a_mn_major)), "n"(int(b_mn_major)));        \
    } else {                                                                                      \
      static_assert(is_same_type<Input, float16>, "wgmma takes float16, bfloat16 or float");      \
      AUTOTUNE_WGMMA(columns, count, "k16.f32.f16.f16", count, "%" #w ",%" #r,                    \
                     ",%" #x ",%" #y, "l"(a), "n"(int(a_mn_major)), "n"(int(b_mn_major)));        \
    }                                                                                             \
  }                                                                                               \
  template <class Input>                                                                          \
  __device__ __forceinline__ void wgmma(float (&acc)[count], const FragmentA& a,                  \
                                        MatrixDescriptor b, bool accumulate = true) {             \
    if constexpr (is_same_type<Input, float>) {                                                   \
      AUTOTUNE_WGMMA_RS(columns, count, "k8.f32.tf32.tf32", "", r, w, x, y, z);                   \
    } else if constexpr (is_same_type<Input, bfloat16>) {                                         \
      AUTOTUNE_WGMMA_RS(columns, count, "k16.f32.bf16.bf16", ",0", r, w, x, y, z);                \
    } else {                                                                                      \
      static_assert(is_same_type<Input, float16>, "wgmma takes float16, bfloat16 or float");      \
      AUTOTUNE_WGMMA_RS(columns, count, "k16.f32.f16.f16", ",0", r, w, x, y, z);                  \
    }                                                                                             \
  }

// `acc = a * b`, plus the old `acc` if `accumulate`, for float16, bfloat16, or float cut to TF32.
// The rows of an operand in shared memory run along K, or along M or N if it is MN-major.
// A may also be in registers, with each warp's 16 rows laid out as for `mma`. B is then K-major.
AUTOTUNE_DEFINE_WGMMA(16, 8, 9, 10, 11, 12, 13)
AUTOTUNE_DEFINE_WGMMA(32, 16, 17, 18, 19, 20, 21)
AUTOTUNE_DEFINE_WGMMA(48, 24, 25, 26, 27, 28, 29)
AUTOTUNE_DEFINE_WGMMA(64, 32, 33, 34, 35, 36, 37)
AUTOTUNE_DEFINE_WGMMA(96, 48, 49, 50, 51, 52, 53)
AUTOTUNE_DEFINE_WGMMA(128, 64, 65, 66, 67, 68, 69)
AUTOTUNE_DEFINE_WGMMA(160, 80, 81, 82, 83, 84, 85)
AUTOTUNE_DEFINE_WGMMA(192, 96, 97, 98, 99, 100, 101)
AUTOTUNE_DEFINE_WGMMA(224, 112, 113, 114, 115, 116, 117)
AUTOTUNE_DEFINE_WGMMA(256, 128, 129, 130, 131, 132, 133)
// clang-format on

__device__ __forceinline__ void warpgroup_arrive() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void warpgroup_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until no more than `pending` committed groups are still running.
template <int pending>
__device__ __forceinline__ void warpgroup_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

// Keeps the compiler from moving uses of a register across `warpgroup_arrive` or `warpgroup_wait`.
__device__ __forceinline__ void fence_registers(float& accumulator) {
  asm volatile("" : "+f"(accumulator)::"memory");
}

__device__ __forceinline__ void fence_registers(FragmentA& words) {
  asm volatile("" : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])::"memory");
}

template <class Registers, int count>
__device__ __forceinline__ void fence_registers(Registers (&all)[count]) {
#pragma unroll
  for (int i = 0; i < count; ++i) fence_registers(all[i]);
}

// Sets the registers of each of the warpgroup's threads, from or into the block's pool.
template <int count>
__device__ __forceinline__ void warpgroup_reg_alloc() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(count));
}

template <int count>
__device__ __forceinline__ void warpgroup_reg_dealloc() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(count));
}

// Waits until that many threads have reached the named barrier `id`. Barrier 0 is `__syncthreads`.
__device__ __forceinline__ void named_barrier_sync(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// Lets `wgmma` read what this thread has stored in shared memory, once a barrier has passed.
__device__ __forceinline__ void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

}  // namespace autotune

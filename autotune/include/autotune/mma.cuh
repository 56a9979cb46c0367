// Warp-wide matrix multiply-accumulate on tensor cores (`mma.sync` and `ldmatrix`, sm_80 and
// later).
//
// One MMA has M = 16, N = 8 and 32 bytes of K, which is 16 halves or 8 floats. The lane
// `4 * group + word` holds these 32-bit words of it:
//   FragmentA  rows `group` and `group + 8` at `word`, then the same rows at `word + 4`
//   FragmentB  column `group` at `word` and at `word + 4`
//   FragmentC  row `group` in columns `2 * word` and `2 * word + 1`, then row `group + 8`
// In float64 K is 4, and a lane holds element `word` of those rows and that column, in two words.
#pragma once

#include <autotune/numeric.cuh>
#include <autotune/vector.cuh>

namespace autotune {

using FragmentA = Vector<unsigned, 4>;
using FragmentB = Vector<unsigned, 2>;
using FragmentC = Vector<float, 4>;

// The bits of the nearest TF32. Left to themselves, tensor cores drop a float's last 13 bits.
__device__ __forceinline__ unsigned round_to_tf32(float value) {
  unsigned bits = __float_as_uint(value);
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#else
  bits = value != value ? 0x7fffe000 : (bits + 0x1000) & 0xffffe000;
#endif
  return bits;
}

// Rounds `values` to TF32 in place, and leaves the rounding errors in `small`.
template <int count, int words>
__device__ __forceinline__ void split_tf32(Vector<unsigned, words> (&values)[count],
                                           Vector<unsigned, words> (&small)[count]) {
#pragma unroll
  for (int i = 0; i < count; ++i) {
#pragma unroll
    for (int w = 0; w < words; ++w) {
      const float value = __uint_as_float(values[i][w]);
      values[i][w] = round_to_tf32(value);
      small[i][w] = __float_as_uint(value - __uint_as_float(values[i][w]));
    }
  }
}

#ifdef __CUDA_ARCH__

// Loads four matrices of 8 rows by 16 bytes from shared memory. Lane `8 * i + r` gives the address
// of row r of matrix i, and lane `4 * r + w` gets word w of row r of each. `transposed` swaps the
// rows and columns of each matrix's 16-bit elements first.
template <bool transposed = false>
__device__ __forceinline__ Vector<unsigned, 4> load_matrices(const void* row) {
  const unsigned address = __cvta_generic_to_shared(row);
  Vector<unsigned, 4> words;
#define AUTOTUNE_LDMATRIX(option)                                                        \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" option ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])          \
               : "r"(address)                                                            \
               : "memory")
  if constexpr (transposed) {
    AUTOTUNE_LDMATRIX(".trans");
  } else {
    AUTOTUNE_LDMATRIX("");
  }
#undef AUTOTUNE_LDMATRIX
  return words;
}

#define AUTOTUNE_MMA(Input, shape, type)                                                     \
  __device__ __forceinline__ void mma_once(const Input*, FragmentC& acc, const FragmentA& a, \
                                           const FragmentB& b) {                             \
    asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type                     \
                 ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                \
                 : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])                    \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));        \
  }
AUTOTUNE_MMA(float16, "m16n8k16", "f16")
AUTOTUNE_MMA(bfloat16, "m16n8k16", "bf16")
AUTOTUNE_MMA(float, "m16n8k8", "tf32")
#undef AUTOTUNE_MMA

// `acc[i][j] += a[i] * b[j]`, for float16, bfloat16, or float taken as TF32.
template <class Input, int rows, int columns>
__device__ __forceinline__ void mma(FragmentC (&acc)[rows][columns], const FragmentA (&a)[rows],
                                    const FragmentB (&b)[columns]) {
#pragma unroll
  for (int i = 0; i < rows; ++i) {
#pragma unroll
    for (int j = 0; j < columns; ++j) {
      mma_once(static_cast<const Input*>(nullptr), acc[i][j], a[i], b[j]);
    }
  }
}

__device__ __forceinline__ void mma_once(Vector<double, 4>& acc, const Vector<double, 2>& a,
                                         double b) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
      "{%0,%1,%2,%3};"
      : "+d"(acc[0]), "+d"(acc[1]), "+d"(acc[2]), "+d"(acc[3])
      : "d"(a[0]), "d"(a[1]), "d"(b));
#else
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
                 : "+d"(acc[2 * half]), "+d"(acc[2 * half + 1])
                 : "d"(a[half]), "d"(b));
  }
#endif
}

#else

template <bool transposed = false>
inline Vector<unsigned, 4> load_matrices(const void* row) {
  const int group = host::lane() / 4, word = host::lane() % 4;
  return host::exchange(~0u, load<8>(static_cast<const unsigned short*>(row)), [=](auto posted) {
    Vector<unsigned, 4> words;
    for (int i = 0; i < 4; ++i) {
      const auto element = [=](int column) -> unsigned {
        return transposed ? (*posted(8 * i + column))[group] : (*posted(8 * i + group))[column];
      };
      words[i] = element(2 * word) | element(2 * word + 1) << 16;
    }
    return words;
  });
}

namespace host {

// A lane's elements of one row of A or one column of B. TF32 fills only the first two.
using Elements = float __attribute__((vector_size(16)));

template <class Input>
inline Elements elements(unsigned first, unsigned second) {
  if constexpr (sizeof(Input) == 4) {
    return Elements{__uint_as_float(first & 0xffffe000), __uint_as_float(second & 0xffffe000)};
  } else {
    const auto halves = __builtin_bit_cast(Vector<Input, 4>, (uint2{first, second}));
    return Elements{halves[0], halves[1], halves[2], halves[3]};
  }
}

}  // namespace host

template <class Input, int rows, int columns>
__noinline__ void mma(FragmentC (&acc)[rows][columns], const FragmentA (&a)[rows],
                      const FragmentB (&b)[columns]) {
  struct {
    host::Elements a[2 * rows], b[columns];
  } mine;
  for (int i = 0; i < 2 * rows; ++i) {
    mine.a[i] = host::elements<Input>(a[i / 2][i % 2], a[i / 2][i % 2 + 2]);
  }
  for (int j = 0; j < columns; ++j) mine.b[j] = host::elements<Input>(b[j][0], b[j][1]);

  const int group = host::lane() / 4, word = host::lane() % 4;
  host::exchange(~0u, mine, [&](auto posted) {
    for (int j = 0; j < 2 * columns; ++j) {
      host::Elements column[4];
      for (int w = 0; w < 4; ++w) column[w] = posted(4 * (2 * word + j % 2) + w)->b[j / 2];
      for (int i = 0; i < 2 * rows; ++i) {
        const auto part = [&](int w) { return posted(4 * group + w)->a[i] * column[w]; };
        const host::Elements dot = (part(0) + part(1)) + (part(2) + part(3));
        acc[i / 2][j / 2][i % 2 * 2 + j % 2] += (dot[0] + dot[1]) + (dot[2] + dot[3]);
      }
    }
    return 0;
  });
}

inline void mma_once(Vector<double, 4>& acc, const Vector<double, 2>& a, double b) {
  const int group = host::lane() / 4, word = host::lane() % 4;
  host::exchange(~0u, Vector<double, 4>{a[0], a[1], b}, [&](auto posted) {
    for (int i = 0; i < 16; ++i) {
      const int k = i / 4, column = 2 * word + i % 2;
      acc[i % 4] += (*posted(4 * group + k))[i % 4 / 2] * (*posted(4 * column + k))[2];
    }
    return 0;
  });
}

#endif

// The same for float64.
template <class Input, int rows, int columns>
__device__ __forceinline__ void mma(Vector<double, 4> (&acc)[rows][columns],
                                    const FragmentA (&a)[rows], const FragmentB (&b)[columns]) {
#pragma unroll
  for (int i = 0; i < rows; ++i) {
#pragma unroll
    for (int j = 0; j < columns; ++j) {
      Vector<double, 2> left;
      double right;
      memcpy(&left, &a[i], sizeof(left)), memcpy(&right, &b[j], sizeof(right));
      mma_once(acc[i][j], left, right);
    }
  }
}

}  // namespace autotune

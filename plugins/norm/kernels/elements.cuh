// The types that every kernel shares, and how a thread moves its VECTOR consecutive channels.
//
// DTYPE            the type of x, y and their gradients
// PARAMETER_DTYPE  the type of the weight, the bias and the running statistics
// VECTOR           the channels of one thread, which fill one WORD of at most 16 bytes
// ALIGNED          whether the tensors are aligned for whole vectors
// SPARES_L2        whether what will not be read again soon leaves the L2 first
#pragma once

#include <autotune/numeric.cuh>
#include <autotune/reduce.cuh>
#include <autotune/vector.cuh>

using namespace autotune;

using Element = DTYPE;
using Parameter = PARAMETER_DTYPE;
using Real = Wide<Element>;
using Reals = Vector<Real, VECTOR>;

// A vector of elements stays in one word until it is used. Otherwise the compiler unpacks it on
// arrival, which stalls the next load, and gives each 16-bit element a register.
using Packed = WORD;

template <class To, class From>
__device__ __forceinline__ To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class Value>
__device__ __forceinline__ Vector<Value, VECTOR> read_vector(const Value* address) {
  if constexpr (ALIGNED) return load<VECTOR>(address);
  Vector<Value, VECTOR> values;
#pragma unroll
  for (int i = 0; i < VECTOR; ++i) values[i] = address[i];
  return values;
}

// With `evict_first`, the L2 drops this data before any other.
__device__ __forceinline__ Packed read(const Element* address, bool evict_first) {
  if constexpr (!ALIGNED) return bit_cast<Packed>(read_vector(address));
  const Packed* word = reinterpret_cast<const Packed*>(address);
  return evict_first ? __ldcs(word) : *word;
}

// The same for a choice at run time, where a branch would keep loads from overlapping.
template <class Word = Packed>
__device__ __forceinline__ Word read_with_policy(const Element* address, bool evict_first) {
#if __CUDA_ARCH__ >= 800
  if constexpr (ALIGNED && sizeof(Word) == 16) {
    unsigned long long first, normal;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(normal));
    Word word;
    asm volatile("ld.global.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w)
                 : "l"(address), "l"(evict_first ? first : normal));
    return word;
  }
#endif
  return read(address, false);
}

__device__ __forceinline__ void write(Element* address, Packed packed, bool evict_first = false) {
  if constexpr (ALIGNED) {
    Packed* word = reinterpret_cast<Packed*>(address);
    if (evict_first) return __stcs(word, packed);
    *word = packed;
  } else {
    const auto values = bit_cast<Vector<Element, VECTOR>>(packed);
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) address[i] = values[i];
  }
}

// Two 16-bit floats convert together, in half the instructions that two conversions take.
__device__ __forceinline__ float2 widen_pair(bfloat16, unsigned pair) {
  return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
}

__device__ __forceinline__ float2 widen_pair(float16, unsigned pair) {
  const auto halves = bit_cast<Vector<float16, 2>>(pair);
  return {halves[0], halves[1]};
}

#if __CUDA_ARCH__ >= 800
__device__ __forceinline__ unsigned round_pair(bfloat16, float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

__device__ __forceinline__ unsigned round_pair(float16, float low, float high) {
  unsigned pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
#endif

template <class Stored = Element>
__device__ __forceinline__ Reals widen(Packed packed) {
  if constexpr (sizeof(Stored) == 2 && VECTOR > 1) {
    const auto pairs = bit_cast<Vector<unsigned, (VECTOR + 1) / 2>>(packed);
    Reals values;
#pragma unroll
    for (int i = 0; i < VECTOR; i += 2) {
      const float2 pair = widen_pair(Stored(), pairs[i / 2]);
      values[i] = pair.x, values[i + 1] = pair.y;
    }
    return values;
  } else {
    return convert<Real>(bit_cast<Vector<Stored, VECTOR>>(packed));
  }
}

template <class Stored = Element>
__device__ __forceinline__ Packed narrow(const Reals& values) {
#if __CUDA_ARCH__ >= 800
  if constexpr (sizeof(Stored) == 2 && VECTOR > 1) {
    Vector<unsigned, (VECTOR + 1) / 2> pairs;
#pragma unroll
    for (int i = 0; i < VECTOR; i += 2)
      pairs[i / 2] = round_pair(Stored(), values[i], values[i + 1]);
    return bit_cast<Packed>(pairs);
  }
#endif
  return bit_cast<Packed>(convert<Stored>(values));
}

// The reciprocal of a count of rows, or 1 if there are none. It needs no exact division.
__device__ __forceinline__ Real per_row(Real rows) {
  return sizeof(Real) == 4 ? __fdividef(1, fmaxf(rows, 1)) : 1 / fmax(rows, Real(1));
}

// Sums two values over a one-dimensional block.
__device__ __forceinline__ void sum_over_block(Real& first, Real& second) {
  using Pair = Vector<Real, 2>;
  const auto add = [](Pair a, Pair b) { return Pair{a[0] + b[0], a[1] + b[1]}; };
  const Pair sums = block_reduce(Pair{first, second}, add);
  first = sums[0], second = sums[1];
}

// One channel of a parameter that may be absent.
__device__ __forceinline__ Real value_or(const Parameter* values, int channel, Real absent) {
  return values ? Real(values[channel]) : absent;
}

// Both directions normalise with this, so the backward finds the very bits that the forward did.
// Subtracting first keeps the result accurate where the mean is far larger than the deviation.
__device__ __forceinline__ Real normalise(Real x, Real mean, Real scale, Real bias) {
  return fma(x - mean, scale, bias);
}

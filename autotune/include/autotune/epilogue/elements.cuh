// The steps that work on each element: a residual, an activation, and a store.
#pragma once

#include <autotune/epilogue/activation.cuh>
#include <autotune/epilogue/epilogue.cuh>

namespace autotune {

// Adds a tensor of the output's shape.
template <class Source>
struct Residual {
  Source residual;

  __device__ __forceinline__ explicit Residual(Source residual) : residual(residual) {}

  template <class Values, class Place>
  __device__ __forceinline__ void operator()(Values& values, const Place& place) const {
    place.read(residual, values, [&](const Values& more) { add_to(values, more); });
  }
};

// An activation, as accurate as a result of type `Stored` needs.
template <ActivationKind kind, class Stored>
struct Activate {
  Wide<Stored> negative_slope = 0;

  template <class Real, int count, class Place>
  __device__ __forceinline__ void operator()(Vector<Real, count>& values, const Place&) const {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      values[i] = Activation<kind, Stored>::forward(values[i], negative_slope);
    }
  }
};

#if __CUDA_ARCH__ >= 800
// From sm_80, one instruction rounds two floats to 16 bits and can apply a ReLU too.
template <bool relu>
__device__ __forceinline__ unsigned round_pair(float low, float high, float16) {
  unsigned pair;
  if (relu) asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  if (!relu) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

template <bool relu>
__device__ __forceinline__ unsigned round_pair(float low, float high, bfloat16) {
  unsigned pair;
  if (relu) asm("cvt.rn.relu.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  if (!relu) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
#endif

// The values after an activation, in the type `Stored`.
template <class Stored, ActivationKind kind, class Real, int count>
__device__ __forceinline__ Vector<Stored, count> rounded(Vector<Real, count> values,
                                                         Real negative_slope = 0) {
#if __CUDA_ARCH__ >= 800
  if constexpr (sizeof(Stored) == 2 && count % 2 == 0) {
    constexpr bool relu = kind == ActivationKind::relu;
    const auto activated = [&](int i) {
      return relu ? values[i] : Activation<kind, Stored>::forward(values[i], negative_slope);
    };
    unsigned pairs[count / 2];
#pragma unroll
    for (int i = 0; i < count; i += 2) {
      pairs[i / 2] = round_pair<relu>(activated(i), activated(i + 1), Stored{});
    }
    Vector<Stored, count> packed;
    memcpy(&packed, pairs, sizeof(packed));
    return packed;
  }
#endif
  Activate<kind, Stored>{negative_slope}(values, /*place=*/0);
  return convert<Stored>(values);
}

// Stands for the output that a `gemm::StagedWriter` sends with the TMA.
template <class Stored>
struct Staged {};

// Writes the values to an output, and leaves them as they are, so each `Store` is one more output.
// An activation that only this output needs belongs here, where rounding may give it for nothing.
template <class Stored, ActivationKind kind = ActivationKind::none, class Target = Stored*>
struct Store {
  using Real = Wide<Stored>;

  Target out;
  Real negative_slope;

  __device__ __forceinline__ explicit Store(Target out, Real negative_slope = 0)
      : out(out), negative_slope(negative_slope) {}

  template <int count, class Place>
  __device__ __forceinline__ void operator()(Vector<Real, count>& values,
                                             const Place& place) const {
    place.write(out, rounded<Stored, kind>(values, negative_slope));
  }
};

template <class Stored>
Store(Stored*) -> Store<Stored>;
template <class Stored>
Store(Slice<Stored>) -> Store<Stored, ActivationKind::none, Slice<Stored>>;
template <class Stored>
Store(Staged<Stored>) -> Store<Stored, ActivationKind::none, Staged<Stored>>;

}  // namespace autotune

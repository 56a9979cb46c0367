// The epilogue: `activation(batch_norm(accumulator + bias) + residual)`, rounded once to the
// output's dtype.
#pragma once

#include <autotune/epilogue/activation.cuh>

#include "geometry.cuh"

using activation = Activation<ActivationKind::ACTIVATION, Element>;

template <int count>
__device__ __forceinline__ void add_to(Vector<Accumulator, count>& acc,
                                       const Vector<Accumulator, count>& more) {
#pragma unroll
  for (int i = 0; i < count; ++i) acc[i] += more[i];
}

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

template <int count>
__device__ __forceinline__ Vector<Element, count> activate_and_round(Vector<Accumulator, count> acc,
                                                                     Accumulator negative_slope) {
#if __CUDA_ARCH__ >= 800
  if constexpr (sizeof(Element) == 2 && count % 2 == 0) {
    constexpr bool relu = ActivationKind::ACTIVATION == ActivationKind::relu;
    const auto activated = [&](int i) {
      return relu ? acc[i] : activation::forward(acc[i], negative_slope);
    };
    unsigned pairs[count / 2];
#pragma unroll
    for (int i = 0; i < count; i += 2) {
      pairs[i / 2] = round_pair<relu>(activated(i), activated(i + 1), Element{});
    }
    Vector<Element, count> rounded;
    memcpy(&rounded, pairs, sizeof(rounded));
    return rounded;
  }
#endif
#pragma unroll
  for (int i = 0; i < count; ++i) acc[i] = activation::forward(acc[i], negative_slope);
  return convert<Element>(acc);
}

// The bias and the batch norm of `count` consecutive channels, as `accumulator * scale + shift`.
template <int count>
struct Affine {
  Vector<Accumulator, count> scale, shift;

  static __device__ __forceinline__ Affine of(const Operands& operands, int channel) {
    Affine affine = {};
    if (BIAS) affine.shift = convert<Accumulator>(load<count>(operands.bias + channel));
#if BATCH_NORM
    // The norm's tensors may be wider than the output, and so not aligned for its vectors.
    const BatchNorm& norm = operands.norm;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const auto of_channel = [&](const NORM_DTYPE* values) {
        return Accumulator(values[channel + i]);
      };
      affine.scale[i] = rsqrt(of_channel(norm.var) + norm.eps);
      if (NORM_WEIGHT) affine.scale[i] *= of_channel(norm.weight);
      affine.shift[i] = (affine.shift[i] - of_channel(norm.mean)) * affine.scale[i];
      if (NORM_BIAS) affine.shift[i] += of_channel(norm.bias);
    }
#endif
    return affine;
  }

  __device__ __forceinline__ void apply(Vector<Accumulator, count>& acc) const {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      if (BATCH_NORM) acc[i] = acc[i] * scale[i] + shift[i];
      if (!BATCH_NORM && BIAS) acc[i] += shift[i];
    }
  }
};

// The `Affine` of a persistent block's channels. With a batch norm it is computed once, into shared
// memory, and a barrier must separate `fill` from `at`.
template <int channels>
struct AffineTable {
  const Operands& operands;
  int first, end;  // the block's first channel, and the end of those that it may read

  static __device__ __forceinline__ Affine<channels>& table() {
    __shared__ Affine<channels> values;
    return values;
  }

  // The block's first `threads` threads must call this.
  __device__ __forceinline__ void fill(int threads) const {
    if constexpr (BATCH_NORM) {
      for (int i = threadIdx.x; i < channels; i += threads) {
        const auto affine = Affine<1>::of(operands, min(first + i, end - 1));
        table().scale[i] = affine.scale[0], table().shift[i] = affine.shift[0];
      }
    }
  }

  template <int count>
  __device__ __forceinline__ Affine<count> at(int channel) const {
    if constexpr (!BATCH_NORM) return Affine<count>::of(operands, channel);
    return {load<count>(&table().scale[channel - first]),
            load<count>(&table().shift[channel - first])};
  }
};

// Writes vectors of `count` outputs that all start at the same channel.
template <int count>
struct Epilogue {
  Element* out;
  const Element* residual;
  Affine<count> affine;
  Accumulator negative_slope;

  __device__ __forceinline__ Epilogue(const Operands& operands, const Affine<count>& affine)
      : out(operands.out),
        residual(operands.residual),
        affine(affine),
        negative_slope(operands.negative_slope) {}

  __device__ __forceinline__ Epilogue(const Operands& operands, int channel)
      : Epilogue(operands, Affine<count>::of(operands, channel)) {}

  // A copy whose offsets count from `offset`, so that constant offsets cost no arithmetic.
  __device__ __forceinline__ Epilogue moved(Index offset) const {
    Epilogue later = *this;
    later.out += offset;
    if (RESIDUAL) later.residual += offset;
    return later;
  }

  __device__ __forceinline__ void write(Index offset, Vector<Accumulator, count> acc,
                                        bool wanted = true) const {
    affine.apply(acc);
    if (RESIDUAL && wanted) add_to(acc, convert<Accumulator>(load<count>(residual + offset)));
    const auto rounded = activate_and_round(acc, negative_slope);
    if (wanted) store(out + offset, rounded);
  }
};

// The steps that depend only on the column: a bias, a scale and shift, and a batch norm.
#pragma once

#include <autotune/epilogue/epilogue.cuh>
#include <autotune/same_type.cuh>

namespace autotune {

// These two are what the steps below become once their values are loaded.
template <class Real, int count>
struct Shifted {
  Vector<Real, count> shift;

  template <class Place>
  __device__ __forceinline__ void operator()(Vector<Real, count>& values, const Place&) const {
    add_to(values, shift);
  }
};

template <class Real, int count>
struct Scaled {
  Vector<Real, count> scale, shift;

  template <class Place>
  __device__ __forceinline__ void operator()(Vector<Real, count>& values, const Place&) const {
#pragma unroll
    for (int i = 0; i < count; ++i) values[i] = values[i] * scale[i] + shift[i];
  }
};

// Adds `bias[column]`, which must be aligned as the output is.
template <class Stored>
struct Bias : ColumnStep {
  const Stored* bias;

  __device__ __forceinline__ explicit Bias(const Stored* bias) : bias(bias) {}

  template <int count>
  __device__ __forceinline__ Shifted<Wide<Stored>, count> at(int column) const {
    return {convert<Wide<Stored>>(load<count>(bias + column))};
  }
};

// `value * scale[column] + shift[column]`. Both must be aligned for the output's vectors.
template <class Stored>
struct ScaleShift : ColumnStep {
  const Stored *scale, *shift;

  __device__ __forceinline__ ScaleShift(const Stored* scale, const Stored* shift)
      : scale(scale), shift(shift) {}

  template <int count>
  __device__ __forceinline__ Scaled<Wide<Stored>, count> at(int column) const {
    return {convert<Wide<Stored>>(load<count>(scale + column)),
            convert<Wide<Stored>>(load<count>(shift + column))};
  }
};

template <class Stored>
struct NormTensors {
  const Stored *mean, *var, *weight, *bias;
  Wide<Stored> eps;
};

// An inference batch norm. A `Bias` that comes `before` it is folded into its shift.
template <class Stored, bool has_weight = true, bool has_bias = true, class Before = Skip>
struct BatchNorm : ColumnStep {
  using Real = Wide<Stored>;
  static constexpr bool is_costly = true;

  NormTensors<Stored> norm;
  Before before;

  __device__ __forceinline__ explicit BatchNorm(const NormTensors<Stored>& norm, Before before = {})
      : norm(norm), before(before) {}

  template <int count>
  __device__ __forceinline__ Scaled<Real, count> at(int column) const {
    Scaled<Real, count> scaled = {};
    if constexpr (!is_same_type<Before, Skip>) {
      scaled.shift = before.template at<count>(column).shift;
    }
    // The norm's tensors may be wider than the output, and so not aligned for its vectors.
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const auto of_column = [&](const Stored* values) { return Real(values[column + i]); };
      scaled.scale[i] = rsqrt(of_column(norm.var) + norm.eps);
      if (has_weight) scaled.scale[i] *= of_column(norm.weight);
      scaled.shift[i] = (scaled.shift[i] - of_column(norm.mean)) * scaled.scale[i];
      if (has_bias) scaled.shift[i] += of_column(norm.bias);
    }
    return scaled;
  }
};

// A step over the `columns` of a persistent block. If the step is costly, it must give a `Scaled`
// of floats. That is computed once, into shared memory, and a barrier must follow `fill`.
template <class Step, int columns>
struct ColumnTable : ColumnStep {
  Step step;
  int first, end;  // the block's first column, and the end of those that it may read

  __device__ __forceinline__ ColumnTable(const Step& step, int first, int end)
      : step(step), first(first), end(end) {}

  // The block's first `threads` threads must call this.
  __device__ __forceinline__ void fill(int threads) const {
    if constexpr (Step::is_costly) {
      for (int i = threadIdx.x; i < columns; i += threads) {
        const auto scaled = step.template at<1>(min(first + i, end - 1));
        table().scale[i] = scaled.scale[0], table().shift[i] = scaled.shift[0];
      }
    }
  }

  template <int count>
  __device__ __forceinline__ auto at(int column) const {
    if constexpr (Step::is_costly) {
      return Scaled<float, count>{load<count>(&table().scale[column - first]),
                                  load<count>(&table().shift[column - first])};
    } else {
      return step.template at<count>(column);
    }
  }

 private:
  static __device__ __forceinline__ Scaled<float, columns>& table() {
    __shared__ Scaled<float, columns> values;
    return values;
  }
};

}  // namespace autotune

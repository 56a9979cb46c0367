// An epilogue: the steps that take a thread's vector of sums to the outputs, in order.
//
// A step is `operator()(Vector<Real, count>& values, const Place& place)`. It may change the
// values, and reads or writes tensors of the output's shape through the place, which alone knows
// how the kernel has laid the values out. So one step serves every kernel. Such a tensor is a
// pointer or a `Slice`.
//
// A step that depends only on the column derives from `ColumnStep`. In place of the call it has
// `at<count>(column)`, which loads what that many columns need and returns a step that holds it.
// A kernel can then load that once, for all of its rows.
#pragma once

#include <autotune/numeric.cuh>
#include <autotune/slice.cuh>
#include <autotune/vector.cuh>

namespace autotune {

struct ColumnStep {
  // Whether `at` does so much arithmetic that a `ColumnTable` should keep its results.
  static constexpr bool is_costly = false;
};

// Does nothing, in place of a step that is left out.
struct Skip : ColumnStep {
  template <class Values, class Place>
  __device__ __forceinline__ void operator()(Values&, const Place&) const {}

  template <int count>
  __device__ __forceinline__ Skip at(int) const {
    return {};
  }
};

template <bool wanted, class Step>
__device__ __forceinline__ auto step_if(const Step& step) {
  if constexpr (wanted) {
    return step;
  } else {
    return Skip{};
  }
}

// The place of consecutive outputs in one row, at `origin + offset` in each tensor. If a kernel
// keeps `offset` a constant, addressing costs no arithmetic.
template <class Index>
struct RowPlace {
  int column;
  Index offset;
  bool exists = true;
  Index origin = 0;

  // Calls `visit` with the tensor's elements under `values`, unless nothing will be written here.
  template <class Source, class Real, int count, class Visit>
  __device__ __forceinline__ void read(const Source& tensor, const Vector<Real, count>& values,
                                       Visit visit) const {
    if (exists) visit(convert<Real>(load<count>(element_at(tensor, origin, offset))));
  }

  template <class Target, class Stored, int count>
  __device__ __forceinline__ void write(const Target& tensor,
                                        const Vector<Stored, count>& values) const {
    if (exists) store(element_at(tensor, origin, offset), values);
  }

  template <class Step, class Real, int count>
  __device__ __forceinline__ void apply_by_column(const Step& step,
                                                  Vector<Real, count>& values) const {
    step.template at<count>(column)(values, *this);
  }
};

template <class... Steps>
struct Epilogue {
  template <class Values, class Place>
  __device__ __forceinline__ void operator()(Values&, const Place&) const {}
};

// `Epilogue(first, second, ...)` is itself a step.
template <class First, class... Rest>
struct Epilogue<First, Rest...> {
  First first;
  Epilogue<Rest...> rest;

  __device__ __forceinline__ explicit Epilogue(const First& first, const Rest&... rest)
      : first(first), rest{rest...} {}

  template <class Values, class Place>
  __device__ __forceinline__ void operator()(Values& values, const Place& place) const {
    if constexpr (__is_base_of(ColumnStep, First)) {
      place.apply_by_column(first, values);
    } else {
      first(values, place);
    }
    rest(values, place);
  }
};

template <class... Steps>
Epilogue(const Steps&...) -> Epilogue<Steps...>;

}  // namespace autotune

// The forward direction: y = activation((x - mean) * invstd * weight + bias + residual).
//
// TRAINING  whether the statistics are the batch's, and not the running ones
// RESIDUAL  whether there is a residual
// MASK      whether to write a bit for each element, set where the activation passes its gradient
// SLICED_X, SLICED_Y
//           whether that tensor is a slice of a wider one's channels
#pragma once

#include "activation.cuh"
#include "tile.cuh"

struct Operands {
  SliceIf<const Element, SLICED_X> x;
  const Element* residual;
  const Parameter *weight, *bias;
  Parameter *running_mean, *running_var;
  unsigned long long* num_batches_tracked;
  SliceIf<Element, SLICED_Y> y;
  Real *mean, *invstd;
  unsigned char* mask;
  Real momentum, eps, negative_slope;
  int is_cumulative;
};

// What the first pass finds in some rows of one channel.
struct alignas(2 * sizeof(Real)) Partial {
  Real mean, squares;  // The second is the sum of the squared deviations from the first.

  // What this adds to its group's partial.
  __device__ __forceinline__ Partial in_group(Real) const { return *this; }
};

// Merges partials. Sums are taken about the first one's mean, so what they lose to cancellation
// depends on how many partials there are, and not on how far the data is from zero.
struct Total {
  Real pivot, sum = 0, squares = 0;

  Total() = default;
  __device__ __forceinline__ explicit Total(Partial first) : pivot(first.mean) {}

  __device__ __forceinline__ void add(Real value) {
    const Real deviation = value - pivot;
    sum += deviation, squares = fma(deviation, deviation, squares);
  }

  __device__ __forceinline__ void add(Partial partial, Real rows) {
    const Real deviation = partial.mean - pivot;
    sum += rows * deviation, squares += fma(rows * deviation, deviation, partial.squares);
  }

  // All the threads of the block must have one pivot.
  __device__ __forceinline__ void add_other_threads() { sum_over_block(sum, squares); }

  __device__ __forceinline__ Partial result(Real rows) const {
    const Real offset = sum * per_row(rows), centred = fma(-offset, sum, squares);
    return {pivot + offset, centred < 0 ? 0 : centred};
  }
};

struct FirstPass {
  Total totals[VECTOR];

  static __device__ __forceinline__ void start_copies(const Operands& operands, const Tile& tile,
                                                      int step) {
    tile.start_copy(kept_x, operands.x, step);
  }

  static __device__ __forceinline__ Packed fetch(const Operands& operands, const Tile& tile,
                                                 int step) {
    return tile.read_kept(kept_x, operands.x, step, false);
  }

  __device__ __forceinline__ FirstPass(const Operands& operands, const Shape&, const Tile&,
                                       Packed first) {
    const bool is_first_thread = blockIdx.x + blockIdx.y + thread_rank() == 0;
    if (operands.num_batches_tracked && is_first_thread)
      atomicAdd(operands.num_batches_tracked, 1ull);
    const Reals pivots = widen(first);
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) totals[i] = Total({pivots[i], 0});
  }

  __device__ __forceinline__ void add(const Operands&, const Tile&, Packed x, int) {
    const Reals values = widen(x);
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) totals[i].add(values[i]);
  }
};

// What the second pass needs to know of a channel.
enum Coefficient { mean, scale, bias, coefficients };
struct Coefficients {
  Real values[coefficients];
};

// One channel's parameters, which are read early so that `finalize` waits for no memory.
struct Channel {
  Real weight, bias, running_mean, running_var, momentum;

  __device__ __forceinline__ Channel(const Operands& operands, Shape, int channel, bool writes)
      : weight(value_or(operands.weight, channel, 1)),
        bias(value_or(operands.bias, channel, 0)),
        momentum(operands.momentum) {
    if (TRAINING && !writes) return;  // Another block may be updating the running statistics.
    running_mean = value_or(operands.running_mean, channel, 0);
    running_var = value_or(operands.running_var, channel, 0);
    if (operands.is_cumulative) momentum = per_row(*operands.num_batches_tracked);
  }

  __device__ __forceinline__ Coefficients finalize(const Operands& operands, Shape shape,
                                                   int channel, bool writes, Partial total) const {
    const int rows = shape.values(), place = shape.statistic(channel);
    const Real mean = TRAINING ? total.mean : running_mean;
    const Real invstd =
        rsqrt((TRAINING ? total.squares * per_row(rows) : running_var) + operands.eps);
    if (writes && operands.mean) operands.mean[place] = mean, operands.invstd[place] = invstd;
    if (TRAINING && writes && operands.running_mean && rows > 0) {
      const Real unbiased = total.squares * per_row(rows - 1);
      operands.running_mean[channel] = (1 - momentum) * running_mean + momentum * mean;
      operands.running_var[channel] = (1 - momentum) * running_var + momentum * unbiased;
    }
    return {mean, weight * invstd, bias};
  }
};

struct SecondPass {
  static constexpr bool reads_first_pass = false;

  struct Inputs {
    Packed x, residual;
  };

  static __device__ __forceinline__ Inputs fetch(const Operands& operands, const Tile& tile,
                                                 int step) {
    Inputs inputs = {tile.read_kept(kept_x, operands.x, step, true)};
    if (RESIDUAL) inputs.residual = tile.read(operands.residual, step, true);
    return inputs;
  }

  static __device__ __forceinline__ void apply(const Operands& operands, const Tile& tile,
                                               const Reals (&of)[coefficients],
                                               const Inputs& inputs, int step) {
    const Reals x = widen(inputs.x), residual = widen(inputs.residual);
    Reals y;
    unsigned bits = 0;
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
      Real z = normalise(x[i], of[mean][i], of[scale][i], of[bias][i]);
      if (RESIDUAL) z += residual[i];
      if (activation::passes(z)) bits |= 1 << i;
      y[i] = activation::forward(z, operands.negative_slope);
    }
    write(tile.at(operands.y, step), narrow(y), SPARES_L2);
    if (MASK) operands.mask[tile.vector(step)] = bits;
  }
};

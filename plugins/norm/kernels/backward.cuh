// The backward direction. With g for the gradient of the activation's input, the first pass sums g
// and g * (x - mean), and the second writes grad_x = scale * g + slope * (x - mean) + offset.
//
// TRAINING       whether the statistics were the batch's. If not, the first pass writes grad_x.
// RESIDUAL       whether to read the residual, to recompute the activation's input
// MASK           whether to read the forward pass's mask instead
// SECOND_GRAD    whether the output's gradient is the sum of two tensors
// GRAD_RESIDUAL  whether to write g, which is also the residual's gradient
// SLICED_X, SLICED_GRAD, SLICED_SECOND_GRAD
//                whether that tensor is a slice of a wider one's channels
#pragma once

#include "activation.cuh"
#include "tile.cuh"

struct Operands {
  SliceIf<const Element, SLICED_X> x;
  SliceIf<const Element, SLICED_GRAD> grad;
  SliceIf<const Element, SLICED_SECOND_GRAD> second_grad;
  const Element* residual;
  const unsigned char* mask;
  const Real *mean, *invstd;
  const Parameter *weight, *bias;
  Element *grad_x, *grad_residual;
  Parameter *grad_weight, *grad_bias;
  Real negative_slope;
};

// Where g is stored exactly, the second pass reads it back in place of all that it was made from.
constexpr bool rereads_g = TRAINING && activation::only_selects && (GRAD_RESIDUAL || RESIDENT);

// What the first pass finds in some rows of one channel.
struct alignas(2 * sizeof(Real)) Partial {
  Real sum, products;

  // What this adds to its group's partial.
  __device__ __forceinline__ Partial in_group(Real weight) const {
    return {sum * weight, products * weight};
  }
};

struct Total {
  Partial sums = {};

  Total() = default;
  __device__ __forceinline__ explicit Total(Partial) {}

  __device__ __forceinline__ void add(Partial partial, Real) {
    sums.sum += partial.sum, sums.products += partial.products;
  }
  __device__ __forceinline__ void add_other_threads() { sum_over_block(sums.sum, sums.products); }
  __device__ __forceinline__ Partial result(Real) const { return sums; }
};

// What the second pass needs to know of a channel. The first pass needs the first three.
enum Coefficient { mean, scale, bias, slope, offset, coefficients };
struct Coefficients {
  Real values[coefficients];
};

struct Inputs {
  Packed x, grad, second_grad, residual;
  unsigned bits;

  static __device__ __forceinline__ Inputs fetch(const Operands& operands, const Tile& tile,
                                                 int step, bool is_last) {
    const bool is_done = is_last || rereads_g;
    Inputs inputs = {tile.read_kept(kept_x, operands.x, step, is_last),
                     tile.read_kept(kept_grad, operands.grad, step, is_done)};
    if (SECOND_GRAD) inputs.second_grad = tile.read(operands.second_grad, step, is_done);
    if (RESIDUAL) inputs.residual = tile.read(operands.residual, step, is_done);
    if (MASK) inputs.bits = operands.mask[tile.vector(step)];
    return inputs;
  }

  __device__ __forceinline__ Reals g(const Reals* of, Real negative_slope) const {
    const Reals values = widen(x), skip = widen(residual), more = widen(second_grad);
    Reals g = widen(grad);
    if constexpr (SECOND_GRAD) {
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) g[i] += more[i];
      g = widen(narrow(g));  // This is the sum that a separate addition would have stored.
    }
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
      Real z = normalise(values[i], of[mean][i], of[scale][i], of[bias][i]);
      if (RESIDUAL) z += skip[i];
      g[i] = MASK ? activation::masked(g[i], bits >> i & 1, negative_slope)
                  : activation::backward(g[i], z, negative_slope);
    }
    return g;
  }
};

struct FirstPass {
  Total totals[VECTOR];
  Reals of[bias + 1];

  static __device__ __forceinline__ void start_copies(const Operands& operands, const Tile& tile,
                                                      int step) {
    tile.start_copy(kept_x, operands.x, step);
    tile.start_copy(kept_grad, operands.grad, step);
  }

  static __device__ __forceinline__ Inputs fetch(const Operands& operands, const Tile& tile,
                                                 int step) {
    return Inputs::fetch(operands, tile, step, !TRAINING);
  }

  __device__ __forceinline__ FirstPass(const Operands& operands, const Shape& shape,
                                       const Tile& tile, const Inputs&) {
    of[mean] = shape.read_statistics(operands.mean, tile.channel);
    of[scale] = shape.read_statistics(operands.invstd, tile.channel);
    of[bias] = operands.bias ? convert<Real>(read_vector(operands.bias + tile.channel)) : Reals{};
    if (!operands.weight) return;
    const Reals weight = convert<Real>(read_vector(operands.weight + tile.channel));
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) of[scale][i] *= weight[i];
  }

  __device__ __forceinline__ void add(const Operands& operands, const Tile& tile,
                                      const Inputs& inputs, int step) {
    const Reals x = widen(inputs.x), g = inputs.g(of, operands.negative_slope);
    Reals grad_x;
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
      totals[i].add({g[i], g[i] * (x[i] - of[mean][i])}, 1);
      grad_x[i] = g[i] * of[scale][i];
    }
    if (GRAD_RESIDUAL) write(tile.at(operands.grad_residual, step), narrow(g));
    if (RESIDENT && rereads_g) tile.slot(kept_grad, step) = narrow(g);
    if (!TRAINING) write(tile.at(operands.grad_x, step), narrow(grad_x));
  }
};

// One channel's parameters, which are read early so that `finalize` waits for no memory.
struct Channel {
  Real weight, bias, mean, invstd;

  __device__ __forceinline__ Channel(const Operands& operands, Shape shape, int channel, bool)
      : weight(value_or(operands.weight, channel, 1)),
        bias(value_or(operands.bias, channel, 0)),
        mean(operands.mean[shape.statistic(channel)]),
        invstd(operands.invstd[shape.statistic(channel)]) {}

  // A group's total has the weights in it already. `norm_sum_samples` writes their gradients.
  __device__ __forceinline__ Coefficients finalize(const Operands& operands, Shape shape,
                                                   int channel, bool writes, Partial total) const {
    const Real grad_weight = total.products * invstd, scale = weight * invstd;
    if (writes && !GROUPED)
      operands.grad_weight[channel] = grad_weight, operands.grad_bias[channel] = total.sum;
    const Real share = -(GROUPED ? invstd : scale) * per_row(shape.values());
    return {mean, scale, bias, share * grad_weight * invstd, share * total.sum};
  }
};

struct SecondPass {
  static constexpr bool reads_first_pass = rereads_g;

  static __device__ __forceinline__ Inputs fetch(const Operands& operands, const Tile& tile,
                                                 int step) {
    if constexpr (!rereads_g) return Inputs::fetch(operands, tile, step, true);
    return {tile.read_kept(kept_x, operands.x, step, true),
            tile.read_kept(kept_grad, operands.grad_residual, step, true)};
  }

  static __device__ __forceinline__ void apply(const Operands& operands, const Tile& tile,
                                               const Reals (&of)[coefficients],
                                               const Inputs& inputs, int step) {
    const Reals x = widen(inputs.x);
    Reals g = rereads_g ? widen(inputs.grad) : inputs.g(of, operands.negative_slope);
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
      g[i] = fma(g[i], of[scale][i], fma(x[i] - of[mean][i], of[slope][i], of[offset][i]));
    }
    write(tile.at(operands.grad_x, step), narrow(g), SPARES_L2);
  }
};

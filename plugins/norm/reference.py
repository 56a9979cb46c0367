"""The norms and their gradients in float64, and inputs on which that answer is the only one.

Here data is `(samples, rows, channels)`, and a statistic is `(samples, 1, channels)`.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autotune import numpy_dtype
from autotune.plugins.norm.problems import Backward, Forward, Norm

Values = NDArray[Any]

_LIKE_X = "x", "grad", "residual"
_KINKS = {"relu": (0,), "relu6": (0, 6), "leaky_relu": (0,), "hardswish": (-3, 3)}
_MARGIN = 1e-3  # A float32 kernel and the reference agree on the side of a kink this far from it.
_erfc = np.vectorize(math.erfc, otypes=[np.float64])


def _logistic(z: Values) -> Values:
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-z)))


def _gaussian_cdf(z: Values) -> Values:
    return np.asarray(_erfc(-z / math.sqrt(2)) / 2)


def _tanh_softplus(z: Values) -> Values:
    return np.tanh(np.logaddexp(0, z))


# Each activation and its derivative, which also take the negative slope.
_ACTIVATIONS: dict[str | None, tuple[Callable[..., Any], Callable[..., Any]]] = {
    None: (lambda z, _: z, lambda z, _: 1),
    "relu": (lambda z, _: np.maximum(z, 0), lambda z, _: z > 0),
    "relu6": (lambda z, _: np.clip(z, 0, 6), lambda z, _: (z > 0) & (z < 6)),
    "leaky_relu": (
        lambda z, slope: np.where(z > 0, z, z * slope),
        lambda z, slope: np.where(z > 0, 1, slope),
    ),
    "hardswish": (
        lambda z, _: z * np.clip(z + 3, 0, 6) / 6,
        lambda z, _: np.where(abs(z) < 3, z / 3 + 0.5, z > 0),
    ),
    "sigmoid": (lambda z, _: _logistic(z), lambda z, _: _logistic(z) * _logistic(-z)),
    "silu": (lambda z, _: z * _logistic(z), lambda z, _: _logistic(z) * (1 + z * _logistic(-z))),
    "gelu": (
        lambda z, _: z * _gaussian_cdf(z),
        lambda z, _: _gaussian_cdf(z) + z * np.exp(-z * z / 2) / math.sqrt(2 * math.pi),
    ),
    "mish": (
        lambda z, _: z * _tanh_softplus(z),
        lambda z, _: _tanh_softplus(z) + z * _logistic(z) * (1 - _tanh_softplus(z) ** 2),
    ),
}


def forward(norm: Forward, **given: Any) -> tuple[Values, ...]:
    wide = _widened(norm, given)
    if norm.training:
        mean, var = _moments(norm, wide["x"])
    else:
        mean, var = wide["running_mean"], wide["running_var"]
    invstd = 1 / np.sqrt(var + wide["eps"])
    z = _preactivation((wide.pop("x") - mean) * invstd, wide)
    function, derivative = _ACTIVATIONS[norm.activation]
    results = {
        "y": function(z, wide.get("negative_slope")),
    }
    results |= {"mean": _per_group(norm, mean), "invstd": _per_group(norm, invstd)}
    if norm.mask:
        bits = (derivative(z, 0) == 1).reshape(-1, norm.vector)
        results["mask"] = np.packbits(bits, axis=1, bitorder="little")
    if norm.counted:
        results["num_batches_tracked"] = given["num_batches_tracked"] + 1
    if norm.updates:
        momentum = 1 / results["num_batches_tracked"] if norm.cumulative else wide["momentum"]
        unbiased = var * norm.rows / (norm.rows - 1)
        for name, value in (("running_mean", mean), ("running_var", unbiased)):
            results[name] = wide[name] + (momentum if norm.rows else 0) * (value - wide[name])
    return tuple(np.reshape(results[name], x.shape) for name, x in norm.tensors().outputs.items())


def backward(norm: Backward, **given: Any) -> tuple[Values, ...]:
    if norm.second_grad:
        given["grad"] = given["grad"] + given.pop("second_grad")  # The sum is rounded to its dtype.
    wide = _widened(norm, given)
    g, slope = wide["grad"], wide.get("negative_slope", 0)
    mean, invstd = (_per_channel(norm, wide[name]) for name in ("mean", "invstd"))
    normalised = (wide.pop("x") - mean) * invstd
    if norm.mask:
        bits = np.unpackbits(given["mask"][..., None], -1, norm.vector, "little")
        g *= np.where(bits.reshape(g.shape), 1, slope)
    else:
        g *= _ACTIVATIONS[norm.activation][1](_preactivation(normalised, wide), slope)
    products, sums, weight = _column_sums(g * normalised), _column_sums(g), wide.get("weight", 1)
    slope, offset = (_group_means(norm, weight * x) / max(norm.rows, 1) for x in (products, sums))
    grad_x = (g * weight - (normalised * slope + offset if norm.training else 0)) * invstd
    grad_weight, grad_bias = products.sum(axis=(0, 1)), sums.sum(axis=(0, 1))
    results = grad_x.reshape(norm.data.shape), grad_weight, grad_bias, g.reshape(norm.data.shape)
    return results[: len(norm.tensors().outputs)]


def forward_inputs(norm: Forward, rng: np.random.Generator) -> dict[str, Values]:
    inputs = _inputs(norm, rng)
    if norm.running:
        mean, _ = _moments(norm, inputs["x"])
        inputs["running_mean"] = _stored(norm.parameter.dtype, mean.ravel() + 0.5)
        inputs["running_var"] = _stored(norm.parameter.dtype, rng.uniform(1, 2, norm.channels))
    if norm.mask:
        # Moving an element moves the batch's statistics too, which may put another on a kink.
        moved = True
        while moved:
            running = (inputs[name].astype(np.float64) for name in ("running_mean", "running_var"))
            mean, var = _moments(norm, inputs["x"]) if norm.training else running
            moved = _leave_kinks(norm, inputs, mean, 1 / np.sqrt(var + 1e-5))
    return _shaped(norm, inputs)


def backward_inputs(norm: Backward, rng: np.random.Generator) -> dict[str, Values]:
    inputs = _inputs(norm, rng)
    mean, var = _moments(norm, inputs["x"])
    mean, invstd = _stored(norm.real, mean), _stored(norm.real, 1 / np.sqrt(var + 1e-5))
    if norm.mask:
        inputs["mask"] = rng.integers(0, 1 << norm.vector, norm.mask_bytes.shape, np.uint8)
    else:
        _leave_kinks(norm, inputs, mean, invstd)
    inputs |= {"mean": _per_group(norm, mean), "invstd": _per_group(norm, invstd)}
    return _shaped(norm, inputs)


def _inputs(norm: Norm, rng: np.random.Generator) -> dict[str, Values]:
    """Groups whose means are far enough from zero that a plain sum of squares would fail."""

    def noise() -> Values:
        return 4 * rng.random((norm.samples, norm.rows, norm.channels), np.float32) - 2

    means = _per_channel(norm, rng.uniform(-1, 1, norm.statistic.shape))
    means *= 4 if norm.data.itemsize == 2 else 50
    if norm.group_width > 1:
        means += rng.uniform(-1, 1, means.shape)
    inputs = {"x": _stored(norm.dtype, noise() + _stored(norm.real, means))}
    if norm.residual:
        inputs["residual"] = _stored(norm.dtype, noise())
    if norm.weight:
        weight = rng.uniform(0.5, 4, norm.channels) * rng.choice([-1, 1], norm.channels)
        inputs["weight"] = _stored(norm.parameter.dtype, weight)
    if norm.bias:
        # It is smaller than any weight, or a batch of two could sit on a kink wherever x is moved.
        inputs["bias"] = _stored(norm.parameter.dtype, rng.uniform(-0.4, 0.4, norm.channels))
    return inputs


def _leave_kinks(norm: Norm, inputs: dict[str, Values], mean: Values, invstd: Values) -> bool:
    """Move the elements at which rounding could change the derivative. True if there were any."""
    if norm.activation not in _KINKS:
        return False
    kinks, any_moved = _KINKS[norm.activation], False

    def near_a_kink(values: dict[str, Values]) -> Values:
        wide = {name: x.astype(np.float64) for name, x in values.items()}
        z = _preactivation((wide["x"] - mean) * invstd, wide)
        return np.asarray(np.logical_or.reduce([abs(z - kink) < _MARGIN for kink in kinks]))

    for rows in _runs(norm.rows):
        run = {name: x[:, rows] if x.ndim > 1 else x for name, x in inputs.items()}
        moved = run["residual" if norm.residual else "x"]
        while (near := near_a_kink(run)).any():
            moved[near] = moved[near].astype(np.float64) + 0.25
            any_moved = True
    return any_moved


def _preactivation(normalised: Values, wide: dict[str, Values]) -> Values:
    z = normalised * wide.get("weight", 1)
    z += wide.get("bias", 0)
    z += wide.get("residual", 0)
    return z


def _moments(norm: Norm, x: Values) -> tuple[Values, Values]:
    """Each group's mean and biased variance, which are zero if there are no rows."""
    rows = max(norm.rows, 1)
    mean = _group_means(norm, _column_sums(x)) / rows
    squares = _column_sums(x, lambda run: np.square(run - mean))
    return mean, _group_means(norm, squares) / rows


def _column_sums(x: Values, term: Callable[[Values], Values] = np.asarray) -> Values:
    terms = (term(np.asarray(x[:, run], np.float64)) for run in _runs(x.shape[1]))
    return np.asarray(np.sum([run.sum(axis=1, keepdims=True) for run in terms], axis=0))


def _group_means(norm: Norm, columns: Values) -> Values:
    return _per_channel(norm, columns.reshape(-1, norm.group_width).mean(axis=1))


def _per_channel(norm: Norm, statistic: Values) -> Values:
    return statistic.repeat(norm.group_width).reshape(norm.samples, 1, norm.channels)


def _per_group(norm: Norm, statistic: Values) -> Values:
    return statistic[..., :: norm.group_width]


def _runs(rows: int) -> list[slice]:
    """NumPy adds rows one by one, so short runs keep a sum's error small. They fit a cache too."""
    length = math.isqrt(rows) + 1
    return [slice(first, first + length) for first in range(0, max(rows, 1), length)]


def _widened(norm: Norm, given: dict[str, Any]) -> dict[str, Values]:
    """Float64 copies, with each tensor of x's shape as a matrix for each sample."""
    wide = {name: np.array(x, np.float64) for name, x in given.items() if name != "mask"}
    shape = norm.samples, norm.rows, norm.channels
    return {name: x.reshape(shape) if name in _LIKE_X else x for name, x in wide.items()}


def _stored(dtype: str, values: Values) -> Values:
    return values.astype(numpy_dtype(dtype))


def _shaped(norm: Forward | Backward, inputs: dict[str, Values]) -> dict[str, Values]:
    tensors = norm.tensors().inputs
    return {name: x.reshape(tensors[name].shape) for name, x in inputs.items()}

"""Batch norm and its gradients in float64, and inputs on which that answer is the only one."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autotune import numpy_dtype
from autotune.plugins.norm.problems import Backward, Forward, Norm

Values = NDArray[Any]

_KINKS = {"relu": (0,), "relu6": (0, 6), "leaky_relu": (0,), "hardswish": (-3, 3)}
_MARGIN = 1e-3  # A float32 kernel and the reference agree on the side of a kink this far from it.
_erfc = np.vectorize(math.erfc, otypes=[np.float64])


def _logistic(z: Values) -> Values:
    return np.exp(-np.logaddexp(0, -z))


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
        mean, var = _moments(wide["x"])
    else:
        mean, var = wide["running_mean"], wide["running_var"]
    invstd = 1 / np.sqrt(var + wide["eps"])
    z = _preactivation((wide.pop("x") - mean) * invstd, wide)
    function, derivative = _ACTIVATIONS[norm.activation]
    results = {"y": function(z, wide.get("negative_slope")), "mean": mean, "invstd": invstd}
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
    normalised = (wide.pop("x") - wide["mean"]) * wide["invstd"]
    if norm.mask:
        bits = np.unpackbits(given["mask"][..., None], -1, norm.vector, "little")
        g *= np.where(bits.reshape(g.shape), 1, slope)
    else:
        g *= _ACTIVATIONS[norm.activation][1](_preactivation(normalised, wide), slope)
    grad_weight, grad_bias = _column_sums(g * normalised), _column_sums(g)
    through_statistics = (normalised * grad_weight + grad_bias) / max(norm.rows, 1)
    grad_x = (g - through_statistics if norm.training else g) * (
        wide["invstd"] * wide.get("weight", 1)
    )
    results = grad_x.reshape(norm.data.shape), grad_weight, grad_bias, g.reshape(norm.data.shape)
    return results[: len(norm.tensors().outputs)]


def forward_inputs(norm: Forward, rng: np.random.Generator) -> dict[str, Values]:
    inputs = _inputs(norm, rng)
    if norm.running:
        inputs["running_mean"] = _stored(norm.parameter.dtype, _moments(inputs["x"])[0] + 0.5)
        inputs["running_var"] = _stored(norm.parameter.dtype, rng.uniform(1, 2, norm.channels))
    if norm.mask:
        # Moving an element moves the batch's statistics too, which may put another on a kink.
        moved = True
        while moved:
            running = (inputs[name].astype(np.float64) for name in ("running_mean", "running_var"))
            mean, var = _moments(inputs["x"]) if norm.training else running
            moved = _leave_kinks(norm, inputs, mean, 1 / np.sqrt(var + 1e-5))
    return _shaped(norm, inputs)


def backward_inputs(norm: Backward, rng: np.random.Generator) -> dict[str, Values]:
    inputs = _inputs(norm, rng)
    mean, var = _moments(inputs["x"])
    inputs["mean"] = _stored(norm.statistic.dtype, mean)
    inputs["invstd"] = _stored(norm.statistic.dtype, 1 / np.sqrt(var + 1e-5))
    if norm.mask:
        inputs["mask"] = rng.integers(0, 1 << norm.vector, norm.mask_bytes.shape, np.uint8)
    else:
        _leave_kinks(norm, inputs, inputs["mean"], inputs["invstd"])
    return _shaped(norm, inputs)


def _inputs(norm: Norm, rng: np.random.Generator) -> dict[str, Values]:
    """Channels whose means are far enough from zero that a plain sum of squares would fail."""

    def noise() -> Values:
        return 4 * rng.random((norm.rows, norm.channels), np.float32) - 2

    means = rng.uniform(-1, 1, norm.channels) * (4 if norm.data.itemsize == 2 else 50)
    inputs = {"x": _stored(norm.dtype, noise() + _stored(norm.statistic.dtype, means))}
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
        wide = _widened(norm, values)
        z = _preactivation((wide["x"] - mean) * invstd, wide)
        return np.asarray(np.logical_or.reduce([abs(z - kink) < _MARGIN for kink in kinks]))

    for rows in _runs(norm.rows):
        run = {name: x[rows] if x.ndim > 1 else x for name, x in inputs.items()}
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


def _moments(x: Values) -> tuple[Values, Values]:
    """Each column's mean and biased variance, which are zero if there are no rows."""
    runs, rows = _runs(len(x)), max(len(x), 1)
    mean = np.sum([x[run].astype(np.float64).sum(axis=0) for run in runs], axis=0) / rows
    squares = [np.square(x[run].astype(np.float64) - mean).sum(axis=0) for run in runs]
    return mean, np.sum(squares, axis=0) / rows


def _column_sums(matrix: Values) -> Values:
    return np.asarray(np.sum([matrix[run].sum(axis=0) for run in _runs(len(matrix))], axis=0))


def _runs(rows: int) -> list[slice]:
    """NumPy adds rows one by one, so short runs keep a sum's error small. They fit a cache too."""
    length = math.isqrt(rows) + 1
    return [slice(first, first + length) for first in range(0, max(rows, 1), length)]


def _widened(norm: Norm, given: dict[str, Any]) -> dict[str, Values]:
    """Float64 copies, with each tensor of x's shape as a matrix."""
    wide = {name: np.array(x, np.float64) for name, x in given.items() if name != "mask"}
    return {name: x.reshape(-1, norm.channels) if x.ndim > 1 else x for name, x in wide.items()}


def _stored(dtype: str, values: Values) -> Values:
    return values.astype(numpy_dtype(dtype))


def _shaped(norm: Forward | Backward, inputs: dict[str, Values]) -> dict[str, Values]:
    tensors = norm.tensors().inputs
    return {name: x.reshape(tensors[name].shape) for name, x in inputs.items()}

"""Pooling in NumPy, one image and one axis at a time."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from autotune.plugins.pool.geometry import Axis
from autotune.plugins.pool.problems import Pool

Values = np.ndarray[Any, Any]


def max_forward(pool: Pool, x: Values) -> Values | tuple[Values, Values]:
    y = np.empty(pool.output.shape, _result_dtype(pool))
    indices = np.empty(pool.output.shape, np.int32)
    positions = np.arange(math.prod(pool.size), dtype=np.int32).reshape(*pool.size, 1)
    for n, image in enumerate(x):
        best = image.astype(y.dtype, copy=False)
        where = np.broadcast_to(positions, best.shape)
        # Innermost axis first, so that "first" and "last" mean what they do in row-major order.
        for dimension, axis in reversed(list(enumerate(pool.axes))):
            best, where = _max_along(best, where, axis, dimension)
        y[n], indices[n] = best, where
    return (y, indices) if pool.writes_indices else y


def max_backward(pool: Pool, grad: Values, indices: Values) -> Values:
    grad_x = np.empty(pool.input.shape, _result_dtype(pool))
    for n in range(pool.batch):
        targets = indices[n].astype(np.int64) * pool.channels + np.arange(pool.channels)
        sums = np.bincount(targets.ravel(), grad[n].astype(np.float64).ravel(), grad_x[n].size)
        grad_x[n] = sums.reshape(grad_x[n].shape)
    return grad_x


def average_forward(pool: Pool, x: Values) -> Values:
    y = np.empty(pool.output.shape, _result_dtype(pool))
    divisors = _divisors(pool)
    for n, image in enumerate(x):
        total = image
        for dimension, axis in enumerate(pool.axes):
            total = _sum_along(total, axis, dimension)
        y[n] = total / divisors
    return y


def average_backward(pool: Pool, grad: Values) -> Values:
    grad_x = np.empty(pool.input.shape, _result_dtype(pool))
    divisors = _divisors(pool)
    for n, image in enumerate(grad):
        shares = image.astype(np.float64) / divisors
        for dimension, axis in reversed(list(enumerate(pool.axes))):
            shares = _spread_along(shares, axis, dimension)
        grad_x[n] = shares
    return grad_x


def random_indices(pool: Pool, rng: np.random.Generator) -> dict[str, Values]:
    """Indices for a backward pass: each is one of its window's taps."""
    shape = pool.output.shape
    indices = np.zeros(shape, np.int32)
    for dimension, axis in enumerate(pool.axes, start=1):
        firsts, counts = (_along(a.astype(np.int32), dimension, len(shape)) for a in axis.spans())
        for image in np.split(indices, max(pool.batch, 1)):
            taps = rng.integers(0, 2**16, image.shape, np.uint16) % counts
            image[:] = image * axis.size + firsts + taps * axis.dilation
    return {"indices": indices}


def _result_dtype(pool: Pool) -> np.dtype[Any]:
    return np.dtype(np.float64 if pool.dtype == "float64" else np.float32)


def _along(vector: Values, dimension: int, rank: int) -> Values:
    return vector.reshape([-1 if d == dimension else 1 for d in range(rank)])


def _windows(axis: Axis) -> Iterator[slice]:
    for first, count in zip(*axis.spans(), strict=True):
        yield slice(first, first + (count - 1) * axis.dilation + 1, axis.dilation)


def _max_along(values: Values, where: Values, axis: Axis, dimension: int) -> tuple[Values, Values]:
    firsts, counts = axis.spans()
    best, best_where = values.take(firsts, dimension), where.take(firsts, dimension)
    for tap in range(1, counts.max()):
        # A short window repeats its last tap, which changes nothing.
        coordinates = firsts + np.minimum(tap, counts - 1) * axis.dilation
        rival = values.take(coordinates, dimension)
        wins = (rival > best) | np.isnan(rival)
        best = np.maximum(best, rival)
        best_where += wins * (where.take(coordinates, dimension) - best_where)
    return best, best_where


def _sum_along(values: Values, axis: Axis, dimension: int) -> Values:
    rows = np.moveaxis(values, dimension, 0)
    sums = [rows[window].sum(0, dtype=np.float64) for window in _windows(axis)]
    return np.stack(sums, dimension)


def _spread_along(shares: Values, axis: Axis, dimension: int) -> Values:
    rows = np.moveaxis(shares, dimension, 0)
    sums = np.zeros((axis.size, *rows.shape[1:]))
    for window, row in zip(_windows(axis), rows, strict=True):
        sums[window] += row
    return np.moveaxis(sums, 0, dimension)


def _divisors(pool: Pool) -> Values | int:
    if pool.fixed_divisor:
        return pool.fixed_divisor
    counts = (a.padded_counts() if pool.counts_padding else a.spans()[1] for a in pool.axes)
    return functools.reduce(np.multiply.outer, counts)[..., np.newaxis]

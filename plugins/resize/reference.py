"""Interpolation in NumPy and float64, as a product with one band matrix for each axis."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from autotune.plugins.resize.axes import Axis
from autotune.plugins.resize.problems import Resize

Values = np.ndarray[Any, Any]

_ROUNDING = 1e-13
_BLOCK = 32  # The matrix is made and used in dense blocks of this many outputs.


def forward(problem: Resize, x: Values) -> Values:
    if problem.filter == "nearest":
        for dimension, axis in enumerate(problem.axes, start=1):
            x = x.take(axis.nearest(problem.position_dtype), dimension)
        return x
    y = _resampled(problem, x)
    return np.rint(y.clip(0, 255)) if problem.dtype == "uint8" else y


def backward(problem: Resize, grad: Values) -> Values:
    return _resampled(problem, grad)


def _resampled(problem: Resize, values: Values) -> Values:
    for dimension, axis in reversed(list(enumerate(problem.axes, start=1))):
        moved = np.moveaxis(values, dimension, 0)
        source = moved.astype(np.float64, order="C").reshape(len(moved), moved[0].size)
        result = np.zeros((problem.destination.shape[dimension], source.shape[1]))
        for outputs, inputs, block in _blocks(problem, axis):
            if problem.is_backward:
                result[inputs] += block.T @ source[outputs]
            else:
                np.matmul(block, source[inputs], out=result[outputs])
        values = np.moveaxis(result.reshape(len(result), *moved.shape[1:]), 0, dimension)
    return values


def _blocks(problem: Resize, axis: Axis) -> Iterator[tuple[slice, slice, Values]]:
    taps, weights = taps_of(problem, axis)
    for first in range(0, axis.outputs, _BLOCK):
        outputs = slice(first, first + _BLOCK)
        low, high = taps[outputs].min(), taps[outputs].max() + 1
        block = np.zeros((len(taps[outputs]), high - low))
        rows = np.arange(len(block))[:, np.newaxis]
        np.add.at(block, (rows, taps[outputs] - low), weights[outputs])
        yield outputs, slice(low, high), block


def taps_of(problem: Resize, axis: Axis) -> tuple[Values, Values]:
    """The inputs of each output, and their weights."""
    if problem.filter == "nearest":
        return axis.nearest(problem.position_dtype)[:, np.newaxis], np.ones((axis.outputs, 1))
    centres = axis.ratio * np.arange(axis.outputs)[:, np.newaxis] + axis.shift
    reach = math.ceil(problem.radius * axis.stretch)
    taps = np.floor(centres).astype(np.int64) + np.arange(1 - reach, reach + 1)
    weights = _filter(problem, np.abs(taps - centres) / axis.stretch)
    inside = taps.clip(0, axis.inputs - 1)
    if problem.is_normalised:
        weights *= inside == taps
        weights /= weights.sum(axis=1, keepdims=True)
    return inside, weights


def _filter(problem: Resize, x: Values) -> Values:
    if problem.filter == "linear":
        curve = 1 - x
    elif problem.filter == "cubic":
        a = -0.5 if problem.antialias else -0.75
        curve = np.where(x < 1, (a + 2) * x**3 - (a + 3) * x**2 + 1, a * (x - 1) * (x - 2) ** 2)
    else:
        curve = np.sinc(x) * np.sinc(x / 3)
    # Left at the filter's zeros, rounding errors would be taken for a gradient's true values.
    return np.where((x < problem.radius) & (np.abs(curve) > _ROUNDING), curve, 0)

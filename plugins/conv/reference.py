"""Convolution in NumPy and float64: a matrix product over the windows, a piece at a time."""

import itertools
import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from autotune import Noise
from autotune.plugins.common.epilogue import activated
from autotune.plugins.conv.problems import Conv, DataGradient, Forward, WeightGradient, WithPrologue
from autotune.plugins.conv.transposed import Transposed

Values = NDArray[Any]

_PIECE = 1 << 21  # elements of unrolled windows


def forward(
    conv: Forward, x: Values, weight: Values, bias: Values | None = None, **epilogue: Any
) -> Values:
    windows, filters = _windows(conv, _padded(conv, x)), _filters(conv, weight)
    by_tap = np.ascontiguousarray(filters[:, 0].T)
    y = np.empty(conv.output.shape)
    for piece in _pieces(conv):
        if conv.is_depthwise:
            by_window = by_tap.reshape(*conv.kernel_size, -1)
            taps = "ijk"[: len(conv.size)]
            y[piece] = np.einsum(f"...{taps}c,{taps}c->...c", windows[piece][..., 0], by_window)
        else:
            sums = _unrolled(conv, windows[piece]) @ filters.mT
            y[piece] = sums.swapaxes(0, 1).reshape(y[piece].shape)
    return conv.finished(y, bias, **epilogue)


def with_prologue(conv: WithPrologue, x: Values, **others: Any) -> Values:
    scale, *shift = (others.pop(name).astype(np.float64) for name in conv.factors)
    x = x * scale + sum(shift)
    return forward(
        conv, activated(conv.input_activation, x) if conv.input_activation else x, **others
    )


def transposed(conv: Transposed, x: Values, weight: Values, **epilogue: Any) -> Values:
    y = data_gradient(conv.gradient, x, weight)
    return conv.finished(y, **epilogue)


def data_gradient(conv: DataGradient, grad: Values, weight: Values) -> Values:
    size = map(max, conv.padded_size, map(operator.add, conv.size, conv.padding))
    padded = np.zeros((conv.batch, *size, conv.in_channels))
    windows = _windows(conv, padded)[(slice(None), *map(slice, conv.out_size))]
    filters = _filters(conv, weight)
    for piece in _pieces(conv):
        target = windows[piece]
        parts = (_by_group(conv, grad[piece]) @ filters).reshape(
            conv.groups, *target.shape[:-2], -1
        )
        parts = np.moveaxis(parts, 0, -2)
        # Windows overlap, but no two of them meet at the same tap.
        for tap in itertools.product(*map(range, conv.kernel_size)):
            at: Any = (..., *tap, slice(None), slice(None))
            target[at] += parts[at]
    return padded[_interior(conv)]


def weight_gradient(conv: WeightGradient, grad: Values, x: Values) -> Values:
    windows = _windows(conv, _padded(conv, x))
    total = np.zeros((conv.groups, conv.group_outputs, conv.filter_size))
    for piece in _pieces(conv):
        total += _by_group(conv, grad[piece]).mT @ _unrolled(conv, windows[piece])
    return total.reshape(conv.weight.shape)


def inputs(conv: Forward | Transposed, rng: np.random.Generator) -> dict[str, Any]:
    """Weights that keep outputs near one, so that activations bend them, and positive variances."""
    tensors = conv.tensors().inputs
    fan_in = tensors["weight"].size // conv.out_channels
    values: dict[str, Any] = {"weight": Noise(scale=1 / math.sqrt(fan_in))}
    if conv.batch_norm:
        values["norm_var"] = rng.uniform(0.5, 2, conv.out_channels)
    return values


def _interior(conv: Conv) -> tuple[slice, ...]:
    axes = zip(conv.padding, conv.size, strict=True)
    return slice(None), *(slice(padding, padding + size) for padding, size in axes)


def _padded(conv: Conv, x: Values) -> Values:
    dtype = np.float64 if conv.dtype == "float64" else np.float32
    padded = np.zeros((conv.batch, *conv.padded_size, conv.in_channels), dtype)
    padded[_interior(conv)] = x
    return padded


def _windows(conv: Conv, padded: Values) -> Values:
    """A view of shape `(batch, *out_size, *kernel_size, groups, group_inputs)`."""
    rank = len(conv.size)
    grouped = padded.reshape(*padded.shape[:-1], conv.groups, conv.group_inputs)
    view = sliding_window_view(grouped, conv.extent, tuple(range(1, rank + 1)), writeable=True)
    view = np.moveaxis(view, (rank + 1, rank + 2), (-2, -1))
    return view[(slice(None), *(slice(None, None, step) for step in conv.stride + conv.dilation))]


def _pieces(conv: Conv) -> Iterator[tuple[slice, slice]]:
    """Runs of whole images, or of rows within one."""
    height = conv.out_size[0]
    row = math.prod(conv.out_size[1:]) * max(conv.taps * conv.in_channels, conv.out_channels)
    rows = max(_PIECE // row, 1)
    images = max(rows // height, 1)
    for image, top in itertools.product(range(0, conv.batch, images), range(0, height, rows)):
        yield slice(image, image + images), slice(top, top + rows)


def _filters(conv: Conv, weight: Values) -> Values:
    return weight.astype(np.float64).reshape(conv.groups, conv.group_outputs, conv.filter_size)


def _unrolled(conv: Conv, windows: Values) -> Values:
    """The windows as `(groups, pixels, filter_size)`."""
    by_group = np.moveaxis(windows, -2, 0).astype(np.float64, order="C")
    return by_group.reshape(conv.groups, -1, conv.filter_size)


def _by_group(conv: Conv, grad: Values) -> Values:
    """The gradient as `(groups, pixels, group_outputs)`."""
    return grad.reshape(-1, conv.groups, conv.group_outputs).swapaxes(0, 1).astype(np.float64, "C")

"""Checks all of a graph's inputs in one call.

Dynamo's guards miss a parameter whose `data` is replaced, so Inductor asserts each input's sizes
and strides. That would be a quarter of a layer's host time, and it misses a change of dtype.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from autotune.torch.compile.strides import with_strides
from autotune.torch_internals import TensorGuards, assert_size_stride

Sizes = tuple[int, ...]
Expected = tuple[Sizes, Sizes, torch.dtype, str]
"""A tensor's sizes, strides, dtype and device."""


def as_compiled(x: Tensor, shape: Sizes, strides: Sizes) -> Tensor:
    assert_size_stride(x, shape, strides)
    return x


def as_saved(x: Tensor, shape: Sizes, strides: Sizes) -> Tensor:
    """A hook such as `save_on_cpu` may give a saved tensor back in another layout."""
    try:
        return as_compiled(x, shape, strides)
    except AssertionError:
        if x.shape != shape:
            raise
    return with_strides(x, strides)


class InputCheck:
    def __init__(self, fit: Callable[[Tensor, Sizes, Sizes], Tensor], *expected: Expected) -> None:
        self._fit, self._expected = fit, expected
        self._are_as_before: Callable[..., bool] = lambda *tensors: False

    def __call__(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        if not self._are_as_before(*tensors):
            pairs = zip(tensors, self._expected, strict=True)
            tensors = [self._checked(x, *expected) for x, expected in pairs]
            guards = TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
            self._are_as_before = guards.check
        return tensors

    def _checked(
        self, x: Tensor, shape: Sizes, strides: Sizes, dtype: torch.dtype, device: str
    ) -> Tensor:
        if (x.dtype, str(x.device)) != (dtype, device):
            raise TypeError(
                f"the graph was compiled for {dtype} of shape {shape} on {device}, "
                f"which is now {x.dtype} on {x.device}: compile it again"
            )
        return self._fit(x, shape, strides)

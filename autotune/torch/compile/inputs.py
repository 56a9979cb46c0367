"""Checks all of a graph's inputs in one call.

Dynamo's guards miss a parameter whose `data` is replaced, so Inductor asserts each input's sizes
and strides. That would be a quarter of a layer's host time, and it misses a change of dtype.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from autotune.torch_internals import TensorGuards, assert_size_stride

Expected = tuple[tuple[int, ...], tuple[int, ...], torch.dtype, str]
"""A tensor's sizes, strides, dtype and device."""


class InputCheck:
    def __init__(self, *expected: Expected) -> None:
        self._expected = expected
        self._are_as_before: Callable[..., bool] = lambda *tensors: False

    def __call__(self, tensors: tuple[Tensor, ...]) -> None:
        if not self._are_as_before(*tensors):
            for x, (shape, strides, dtype, device) in zip(tensors, self._expected, strict=True):
                if (x.dtype, str(x.device)) != (dtype, device):
                    raise TypeError(
                        f"the graph was compiled for {dtype} of shape {shape} on {device}, "
                        f"which is now {x.dtype} on {x.device}: compile it again"
                    )
                assert_size_stride(x, shape, strides)
            guards = TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
            self._are_as_before = guards.check

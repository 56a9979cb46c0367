"""Sizes and strides, which may be symbolic."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from autotune import torch_internals


def are_equal(sizes: Sequence[Any], others: Sequence[Any]) -> bool:
    """Whether the sizes are equal in every call of the graph. This adds no guard."""
    return len(sizes) == len(others) and statically_known_true(sym_eq(tuple(sizes), tuple(others)))


def dense_strides(shape: Sequence[Any], order: Sequence[int]) -> list[Any]:
    """Those of a tensor whose axes lie in memory in this order, the outermost first."""
    inner = {axis: order[at + 1 :] for at, axis in enumerate(order)}
    return [math.prod(shape[other] for other in inner[axis]) for axis in range(len(shape))]


def order_of(x: Tensor) -> list[int]:
    """The axes as they lie in memory, the outermost first."""
    order: list[int] = torch_internals.compute_elementwise_output_logical_to_physical_perm(x)[0]
    return order


def has_strides(x: Tensor, strides: Sequence[Any]) -> bool:
    """An axis of one element has no say."""
    axes = [axis for axis, size in enumerate(x.shape) if not are_equal([size], [1])]
    return are_equal([x.stride(axis) for axis in axes], [strides[axis] for axis in axes])


def is_dense(x: Tensor, order: Sequence[int]) -> bool:
    return has_strides(x, dense_strides(x.shape, order))


def with_strides(x: Tensor, strides: Sequence[int]) -> Tensor:
    """The tensor itself if it has them, or else a copy. A stride of zero keeps the first index."""
    if has_strides(x, strides):
        return x
    copy = x.new_empty_strided(x.shape, strides)
    unbroadcast = tuple(slice(None if stride else 1) for stride in strides)
    copy[unbroadcast] = x[unbroadcast]
    return copy

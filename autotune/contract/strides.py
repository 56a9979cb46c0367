"""Strides in one form for each layout, so that equal layouts compare equal."""

import dataclasses
import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

Default = TypeVar("Default")

_LAYOUT = "autotune layout"


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def checked_strides(shape: tuple[int, ...], given: Sequence[int]) -> tuple[int, ...]:
    """Empty if they are dense. An axis of one element gets the stride that suits the next axis."""
    strides = list(map(operator.index, given))
    if len(strides) != len(shape):
        raise ValueError(f"the strides {tuple(given)} do not suit the shape {shape}")
    if not all(shape):
        return ()
    axes = sorted(axis for axis in zip(strides, shape, strict=True) if axis[0] and axis[1] > 1)
    reaches = itertools.accumulate(((size - 1) * stride for stride, size in axes), initial=0)
    if any(stride <= reach for (stride, _), reach in zip(axes, reaches, strict=False)):
        raise ValueError(
            f"the strides {tuple(given)} are negative, or overlap in the shape {shape}"
        )
    following = 1
    for axis in reversed(range(len(shape))):
        if shape[axis] == 1:
            strides[axis] = following
        following = strides[axis] * int(shape[axis]) or following
    return () if tuple(strides) == dense_strides(shape) else tuple(strides)


def layout_field(default: Default) -> Default:
    """A problem's field for an operand's layout, whose default stands for a dense one.

    At its default, it is no part of the problem's key in the cache.
    """
    return dataclasses.field(default=default, metadata={_LAYOUT: True})


def without_layout(problem: Any, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the `fields`, of this problem or another of its kind, that are not for a layout."""
    layout = {field.name for field in dataclasses.fields(problem) if is_layout(field)}
    return {name: value for name, value in fields.items() if name not in layout}


def is_layout(field: dataclasses.Field[Any]) -> bool:
    return _LAYOUT in field.metadata

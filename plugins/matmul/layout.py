"""Reads two arrays of any rank and strides as the fewest axes of a problem."""

from typing import Any, NamedTuple

import numpy as np

from autotune import Tensor

_LONGEST_AXIS = 2**31 - 1


class Axis(NamedTuple):
    """An axis of the batch, or the rows. A stride of 0 broadcasts."""

    size: int
    a_stride: int
    b_stride: int


def transposed(x: Tensor) -> Tensor:
    """With its last two axes swapped. A vector stays as it is."""
    shape, strides = ((*each[:-2], *each[:-3:-1]) for each in (x.shape, x.stride()))
    return Tensor(shape, x.dtype, strides)


def usable(x: Tensor) -> Tensor:
    """`x` if its matrices are row-major or column-major, and otherwise the dense copy to use."""
    (rows, columns), strides = (1, *x.shape)[-2:], (0, *x.stride())[-2:]
    return x if _order(rows, columns, *strides) else x.dense


def output_shape(a: Tensor, b: Tensor) -> tuple[int, ...]:
    """`ValueError` if the batches do not broadcast."""
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return *batch, *a.shape[-2:-1], *(b.shape[-1:] if len(b.shape) > 1 else ())


def problem_fields(a: Tensor, b: Tensor) -> dict[str, Any]:
    """The sizes and the layout of the product of two `usable` tensors."""
    if len(a.shape) == 1:
        a = Tensor((1, *a.shape), a.dtype, (0, *a.stride()))
    if len(b.shape) == 1:
        b = Tensor((*b.shape, 1), b.dtype, (*b.stride(), 1))
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    (m, k), n = a.shape[-2:], b.shape[-1]
    if not (a.size and b.size):
        return {"batch": batch, "m": m, "n": n, "k": k}

    axes = _merged([*map(Axis, batch, *(_batch_strides(x, len(batch)) for x in (a, b)))])
    rows = Axis(m, a.stride(-2), 0)
    # Where B is the same for a whole axis, that axis only makes A taller.
    if axes and not axes[-1].b_stride:
        taller, *apart = _merged([axes[-1], rows])
        if not apart and _order(taller.size, k, taller.a_stride, a.stride(-1)):
            axes, rows = axes[:-1], taller
    a_order = _order(rows.size, k, rows.a_stride, a.stride(-1))
    b_order = _order(k, n, b.stride(-2), b.stride(-1))
    assert a_order and b_order
    return {
        "batch": tuple(axis.size for axis in axes),
        "m": rows.size,
        "n": n,
        "k": k,
        "layout": a_order[0] + b_order[0],
        "a_strides": (*(axis.a_stride for axis in axes), a_order[1]),
        "b_strides": (*(axis.b_stride for axis in axes), b_order[1]),
    }


def _order(rows: int, columns: int, row_stride: int, column_stride: int) -> tuple[str, int] | None:
    """A matrix's letter in a layout, and its pitch."""
    if (columns <= 1 or column_stride == 1) and (rows <= 1 or row_stride >= columns):
        return "n", row_stride
    if (rows <= 1 or row_stride == 1) and (columns <= 1 or column_stride >= rows):
        return "t", column_stride
    return None


def _batch_strides(x: Tensor, rank: int) -> list[int]:
    strides = [stride * (size > 1) for size, stride in zip(x.shape[:-2], x.stride(), strict=False)]
    return [0] * (rank - len(strides)) + strides


def _merged(axes: list[Axis]) -> list[Axis]:
    """Without axes of size 1, and with neighbours joined where both operands step evenly."""
    merged: list[Axis] = []
    for axis in (axis for axis in axes if axis.size != 1):
        continues = merged and merged[-1][1:] == tuple(axis.size * stride for stride in axis[1:])
        if continues and merged[-1].size * axis.size <= _LONGEST_AXIS:
            axis = axis._replace(size=merged.pop().size * axis.size)
        merged.append(axis)
    return merged

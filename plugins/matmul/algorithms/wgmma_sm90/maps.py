"""The arguments of <autotune/gemm/matrix.cuh>: the tensor maps, and the order of the tiles."""

from typing import Any

from autotune import Divisor, TensorMap, require
from autotune.plugins.matmul.algorithms.wgmma_sm90.tiling import ROW_BYTES
from autotune.plugins.matmul.problems import Matmul, Operand

MAX_BOX_ROWS = 256
BOX_ROWS = 16
"""The rows that a warp stores at once."""

_MAX_STRIDE = 2**40
_MAX_SIZE = 2**31 - 2**16  # A coordinate is an int, and a tile may run past the end.


def require_maps(problem: Matmul) -> None:
    require(problem.output.size and problem.k, "a tensor map cannot be empty")
    require(len(problem.batch) <= 2, "the maps take a batch of two axes at most")
    require(max(problem.m, problem.n, problem.k, problem.count) < _MAX_SIZE, "an axis is too long")
    strides = *_strides(problem.a), *_strides(problem.b)
    require(
        all(stride * problem.itemsize % 16 == 0 for stride in strides),
        "tensor maps take rows that lie multiples of 16 bytes apart",
    )
    require(max(strides) * problem.itemsize < _MAX_STRIDE, "a stride is too long")


def _strides(operand: Operand) -> tuple[int, ...]:
    """Those of the map. One that is never stepped along is 0."""
    return operand.pitch * (operand.height > 1), *_batch_axes(operand.batch_strides, 0)


def _batch_axes(values: tuple[int, ...], missing: int) -> tuple[int, ...]:
    """A map has two, and the inner one comes first."""
    return (*reversed(values), missing, missing)[:2]


def swizzle(columns: int, itemsize: int) -> int:
    """The bytes of a box's row, where a tile that runs along M or N is cut into boxes."""
    return ROW_BYTES if columns * itemsize % ROW_BYTES == 0 else ROW_BYTES // 2


def operand_map(problem: Matmul, name: str, size: int, sharers: int) -> TensorMap:
    """The map of A or B, for a tile with `size` along M or N that some blocks load together."""
    operand: Operand = getattr(problem, name)
    row_bytes = ROW_BYTES if operand.k_major else swizzle(size, problem.itemsize)
    rows = (size if operand.k_major else ROW_BYTES // problem.itemsize) // sharers
    strides = _strides(operand)
    sizes = operand.height, *_batch_axes(problem.batch, 1)
    return TensorMap(
        name,
        problem.dtype,
        (operand.width, *(n if stride else 1 for n, stride in zip(sizes, strides, strict=True))),
        tuple(stride * problem.itemsize or 16 for stride in strides),
        (row_bytes // problem.itemsize, rows, 1, 1),
        swizzle=row_bytes,
    )


def output_map(problem: Matmul, tile_n: int) -> TensorMap:
    row_bytes = swizzle(tile_n, problem.itemsize)
    return _map_like_output(problem, "y", row_bytes // problem.itemsize, row_bytes)


def residual_map(problem: Matmul, tile_n: int) -> TensorMap:
    return _map_like_output(problem, "residual", tile_n, 0)


def _map_like_output(problem: Matmul, name: str, columns: int, swizzled: int) -> TensorMap:
    pitch = (getattr(problem, f"{name}_pitch") or problem.n) * problem.itemsize
    shape, strides = (problem.n, problem.m, problem.count), (pitch, pitch * problem.m)
    box = columns, BOX_ROWS, 1
    return TensorMap(name, problem.stored_dtype, shape, strides, box, swizzle=swizzled)


def batch_steps(problem: Matmul) -> tuple[Any, ...]:
    """The members of `MatrixGrid` that describe the batch."""
    steps = (tuple(min(stride, 1) for stride in _strides(x)[1:]) for x in (problem.a, problem.b))
    return Divisor(_batch_axes(problem.batch, 1)[0]), *steps

"""The public functions, and the problem that each call makes."""

from autotune import Array, Tensor, dispatcher
from autotune.plugins.reduce import ops
from autotune.plugins.reduce.problems import Max, Min, Sum, TopK


def sum(x: Array, axis: int, *, out: Array | None = None) -> Array:
    """The sums along `axis`, added in float32 or better."""
    return _sum(x, axis, out=out)


def max(x: Array, axis: int, return_indices: bool = False, *, out: Array | None = None) -> Array:
    """The maxima along `axis`; with `return_indices`, also the int32 index of the first of each."""
    return _max(x, axis, return_indices, out=out)


def min(x: Array, axis: int, return_indices: bool = False, *, out: Array | None = None) -> Array:
    """The minima along `axis`; with `return_indices`, also the int32 index of the first of each."""
    return _min(x, axis, return_indices, out=out)


def topk(
    x: Array, k: int, axis: int = -1, largest: bool = True, *, out: Array | None = None
) -> Array:
    """The `k` largest or smallest values along `axis`, best first, and their int32 indices."""
    return _topk(x, k, axis, largest, out=out)


@dispatcher(ops.SUM, "x")
def _sum(x: Tensor, axis: int) -> Sum:
    return Sum(shape=x.shape, axis=axis, dtype=x.dtype)


@dispatcher(ops.MAX, "x")
def _max(x: Tensor, axis: int, return_indices: bool) -> Max:
    return Max(shape=x.shape, axis=axis, dtype=x.dtype, return_indices=bool(return_indices))


@dispatcher(ops.MIN, "x")
def _min(x: Tensor, axis: int, return_indices: bool) -> Min:
    return Min(shape=x.shape, axis=axis, dtype=x.dtype, return_indices=bool(return_indices))


@dispatcher(ops.TOPK, "x")
def _topk(x: Tensor, k: int, axis: int, largest: bool) -> TopK:
    return TopK(shape=x.shape, axis=axis, dtype=x.dtype, k=k, largest=bool(largest))

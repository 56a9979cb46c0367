"""From a call's array and options to its problem."""

from autotune import Tensor, dispatcher
from autotune.plugins.reduce import ops
from autotune.plugins.reduce.problems import Max, Min, Sum, TopK


@dispatcher(ops.SUM, "x")
def sum(x: Tensor, axis: int) -> Sum:
    return Sum(shape=x.shape, axis=axis, dtype=x.dtype)


@dispatcher(ops.MAX, "x")
def max(x: Tensor, axis: int, return_indices: bool) -> Max:
    return Max(shape=x.shape, axis=axis, dtype=x.dtype, return_indices=bool(return_indices))


@dispatcher(ops.MIN, "x")
def min(x: Tensor, axis: int, return_indices: bool) -> Min:
    return Min(shape=x.shape, axis=axis, dtype=x.dtype, return_indices=bool(return_indices))


@dispatcher(ops.TOPK, "x")
def topk(x: Tensor, k: int, axis: int, largest: bool) -> TopK:
    return TopK(shape=x.shape, axis=axis, dtype=x.dtype, k=k, largest=bool(largest))

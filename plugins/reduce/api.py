"""The public functions."""

from autotune import Array
from autotune.plugins.reduce import calls


def sum(x: Array, axis: int, *, out: Array | None = None) -> Array:
    """The sums along `axis`, added in float32 or better."""
    return calls.sum(x, axis, out=out)


def max(x: Array, axis: int, return_indices: bool = False, *, out: Array | None = None) -> Array:
    """The maxima along `axis`; with `return_indices`, also the int32 index of the first of each."""
    return calls.max(x, axis, return_indices, out=out)


def min(x: Array, axis: int, return_indices: bool = False, *, out: Array | None = None) -> Array:
    """The minima along `axis`; with `return_indices`, also the int32 index of the first of each."""
    return calls.min(x, axis, return_indices, out=out)


def topk(
    x: Array, k: int, axis: int = -1, largest: bool = True, *, out: Array | None = None
) -> Array:
    """The `k` largest or smallest values along `axis`, best first, and their int32 indices."""
    return calls.topk(x, k, axis, largest, out=out)

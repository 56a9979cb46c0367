"""The reductions in NumPy."""

from typing import Any

import numpy as np

from autotune.plugins.reduce.problems import Extreme, Max, Sum, TopK

Values = np.ndarray[Any, Any]

_BATCH = 1 << 20  # Top-k works on about this many elements at a time, which stay in the cache.


def total(problem: Sum, x: Values) -> Values:
    return np.asarray(_widened(x).sum(problem.axis, dtype=np.float64))


def extreme(problem: Extreme, x: Values) -> Values | tuple[Values, Values]:
    # Both of these give the first NaN if there is one, and else the first of a tie.
    find = np.argmax if isinstance(problem, Max) else np.argmin
    indices = find(_widened(x), problem.axis, keepdims=True)
    values = np.take_along_axis(x, indices, problem.axis).squeeze(problem.axis)
    return (values, indices.squeeze(problem.axis)) if problem.return_indices else values


def topk(problem: TopK, x: Values) -> tuple[Values, Values]:
    moved = np.moveaxis(x, problem.axis, -1)
    rows = moved.reshape(problem.outer * problem.inner, problem.length)
    best = np.empty((len(rows), problem.k), np.int32)
    step = _BATCH // max(problem.length, 1) + 1
    for first in range(0, len(rows) if problem.k else 0, step):
        batch = slice(first, first + step)
        best[batch] = _best(_widened(rows[batch]), problem.k, problem.largest)
    indices = np.moveaxis(best.reshape(*moved.shape[:-1], problem.k), -1, problem.axis)
    return np.take_along_axis(x, indices, problem.axis), indices


def _best(rows: Values, k: int, largest: bool) -> Values:
    """A stable sort of each row, but only of the elements that its k-th best does not beat."""
    if largest:
        beaten = ~np.isnan(rows) & ~(rows >= np.partition(rows, -k)[:, [-k]])
    else:
        bound = np.partition(rows, k - 1)[:, [k - 1]]
        beaten = ~np.isnan(bound) & ~(rows <= bound)
    row, column = np.nonzero(~beaten)
    values = rows[row, column]
    keys = (-values, ~np.isnan(values)) if largest else (values,)
    ranked = column[np.lexsort((*keys, row))]
    firsts = np.searchsorted(row, np.arange(len(rows)))
    return np.asarray(ranked[firsts[:, np.newaxis] + np.arange(k)])


def _widened(x: Values) -> Values:
    """NumPy is slow on 16-bit floats, and float32 holds them exactly."""
    return x.astype(np.float32) if x.itemsize < 4 else x

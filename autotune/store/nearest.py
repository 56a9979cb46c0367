"""Finds the entries whose problems are most like a given one, judged from their fields alone."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from autotune.store.records import Entry, Fields

_MISMATCH = 4.0  # A differing flag or name counts as much as a sixteenfold size.
_PROPORTIONS = 0.25  # A shape's volume matters more than how it is shared among the axes.

Item = TypeVar("Item")


class NearestIndex(Generic[Item]):
    """Ranks entries, or things that hold one, by the problem that `fields_of` gives for each."""

    def __init__(self, items: Iterable[Item], fields_of: Callable[[Item], Fields]) -> None:
        # Widths and tiles that suit one dtype seldom suit another, and the plugin's default does.
        self._by_dtype: dict[str, list[tuple[Fields, Item]]] = defaultdict(list)
        for item in items:
            fields = fields_of(item)
            self._by_dtype[repr(fields.get("dtype"))].append((fields, item))
        self._columns: dict[tuple[str, str], _Column] = {}

    def nearest(self, fields: Fields, count: int) -> list[Item]:
        """Up to `count` items in the problem's dtype, the most alike first."""
        if not (rows := self._by_dtype.get(dtype := repr(fields.get("dtype")))):
            return []
        distances = np.zeros(len(rows))
        for name, value in fields.items():
            if (dtype, name) not in self._columns:
                self._columns[dtype, name] = _Column([theirs.get(name, ...) for theirs, _ in rows])
            distances += self._columns[dtype, name].gaps(value)
        last = min(count, len(rows)) - 1
        close = np.flatnonzero(distances <= np.partition(distances, last)[last])
        return [rows[i][1] for i in close[np.argsort(distances[close], kind="stable")[:count]]]


def size_gap(fields: Fields, entry: Entry) -> float:
    """The sum of the ratios of two problems' sizes, on a log scale. Flags do not count."""
    gap = 0.0
    for name, value in fields.items():
        if type(value) in (int, list) and (other := entry.problem.get(name, value)) != value:
            ours, theirs = _shape(value), _shape(other)
            if not ours or len(ours) != len(theirs):
                return math.inf
            gap += (
                sum(abs(_log(a) - _log(b)) for a, b in zip(ours, theirs, strict=True)) or _MISMATCH
            )
    return gap


class _Column:
    """One field of every entry. An ellipsis stands in where an entry predates the field."""

    def __init__(self, values: Sequence[Any]) -> None:
        self._codes: dict[object, int] = {...: 0}
        keys = (repr(value) if type(value) in (list, dict) else value for value in values)
        self._rows = np.array([self._codes.setdefault(key, len(self._codes)) for key in keys])
        distinct = dict(zip(self._rows.tolist(), values, strict=True))
        shapes = [_shape(distinct.get(code)) for code in range(len(self._codes))]
        self._ranks = np.array([len(shape) for shape in shapes])
        self._volumes = np.array([_log(math.prod(shape)) for shape in shapes])
        self._axes = np.zeros((self._ranks.max(), len(shapes)))
        for axis, logs in enumerate(self._axes):
            logs[:] = [_log(shape[axis]) if axis < len(shape) else 0 for shape in shapes]

    def gaps(self, value: Any) -> NDArray[np.float64]:
        """How far each entry's value is from `value`. Sizes are compared on a log scale."""
        gaps = np.full(len(self._codes), _MISMATCH)
        if shape := _shape(value):
            apart = np.abs(self._volumes - _log(math.prod(shape)))
            if type(value) is list:
                pairs = zip(self._axes, shape, strict=False)
                axes = sum(np.abs(logs - _log(size)) for logs, size in pairs)
                apart += _PROPORTIONS * np.where(self._ranks == len(shape), axes, _MISMATCH)
            gaps = np.where(self._ranks > 0, apart, gaps)
        gaps[[0, self._codes.get(repr(value) if type(value) is list else value, 0)]] = 0
        return gaps.take(self._rows)


def _shape(value: Any) -> Sequence[int]:
    """An int or a list of ints as a shape. Any other value has no axes."""
    sizes = value if type(value) is list else [value]
    return sizes if all(type(size) is int for size in sizes) else ()


def _log(size: int) -> float:
    return math.log2(1 + abs(size))

"""What one call's arguments mean for tuning, as a problem that the cache can store."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

from autotune.contract import DTYPES, Tensor, numpy_dtype
from autotune.contract.config import plain_value
from autotune.contract.declarations import require_storable
from autotune.kernels.declaration import argument_of
from autotune.store.records import Fields

FIXED = "fixed"
"""The kind of a value that is part of the plan: an integer, a struct, or a null pointer.

A struct's member whose NumPy type matters has that after this word.
"""

RUN_TIME = "run-time"
"""The kind of a value that may change from call to call under one config."""

LAYOUT = "layout"
"""The kind of what more there is to say of an array: its strides, or its elements' fields."""

_MISMATCH = 4.0  # Operands that cannot be compared are as far apart as a sixteenfold size.


class ArrayView(Tensor):
    """What a grid or a constraint sees of an array."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]


class Operand(NamedTuple):
    name: str
    kind: str
    """An array's dtype, or one of the kinds above."""
    value: Any
    """An array's shape, or a fixed value. In a struct, a string names another operand."""


@dataclass(frozen=True)
class KernelProblem:
    operands: tuple[Operand, ...]
    dtype: str
    """The arrays' dtypes. An untuned call borrows a config only where these are the same."""
    elements: int
    """The arrays' total size."""

    @classmethod
    def of(cls, given: Iterable[Operand]) -> Self:
        operands = tuple(given)
        arrays = [each for each in operands if each.kind in DTYPES]
        elements = sum(math.prod(each.value) for each in arrays)
        problem = cls(operands, " ".join(each.kind for each in arrays), elements)
        require_storable(problem)
        return problem

    @cached_property
    def arrays(self) -> dict[str, Tensor]:
        return {name: Tensor(shape, kind) for name, kind, shape in self.operands if kind in DTYPES}

    @cached_property
    def fixed(self) -> dict[str, Any]:
        """The values that a plan holds."""
        values = {name: value for name, kind, value in self.operands if kind == FIXED}
        for name, kind, value in self.operands:
            if kind.startswith(f"{FIXED} "):
                values[name] = numpy_dtype(kind.removeprefix(f"{FIXED} ")).type(value)
        return {name: _filled(value, values) for name, value in values.items()}

    @cached_property
    def by_name(self) -> dict[str, Any]:
        """The arguments as the user's functions get them."""
        views = {name: ArrayView(x.shape, x.dtype) for name, x in self.arrays.items()}
        return views | {name: _filled(plain_value(x), views) for name, x in self.fixed.items()}

    @property
    def label(self) -> str:
        """The sizes, as a report shows them."""
        shapes = dict.fromkeys("x".join(map(str, x.shape)) for x in self.arrays.values())
        integers = (f"{name}{value}" for name, value in self.fixed.items() if type(value) is int)
        return "_".join([*shapes, *integers, *dict.fromkeys(self.dtype.split())])

    def distance(self, stored: Fields, key: Collection[str]) -> tuple[float, float]:
        """How far a stored problem is from this one: in the arguments of `key`, and in all."""
        theirs = {(name, kind): plain_value(value) for name, kind, value in stored["operands"]}
        gaps = [
            (argument_of(name), _gap(value, theirs.get((name, kind), ...)))
            for name, kind, value in self.operands
        ]
        return sum(gap for name, gap in gaps if name in key), sum(gap for _, gap in gaps)


def _filled(value: Any, members: dict[str, Any]) -> Any:
    """A struct, with those of its named members that are among `members` in place."""
    if isinstance(value, tuple):
        return tuple(_filled(member, members) for member in value)
    return members.get(value, value) if isinstance(value, str) else value


def _gap(ours: Any, theirs: Any) -> float:
    """Sizes are compared on a log scale, axis by axis."""
    if ours == theirs:
        return 0
    if type(ours) is type(theirs) is tuple:
        if len(ours) == len(theirs):
            return sum(map(_gap, ours, theirs))
        if all(type(size) is int for size in (*ours, *theirs)):
            return _MISMATCH + _gap(math.prod(ours), math.prod(theirs))
    if {type(ours), type(theirs)} <= {int, float} and ours * theirs >= 0:
        return abs(math.log2((1 + abs(ours)) / (1 + abs(theirs))))
    return _MISMATCH

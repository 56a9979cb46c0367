"""The reductions. Each sees its input as (outer, length, inner), and reduces the middle axis."""

import math
import operator
from dataclasses import dataclass
from typing import Any

from autotune import FLOATS, Signature, Tensor

LARGEST_K = 2048
_INT_LIMIT = 2**31


@dataclass(frozen=True, kw_only=True)
class Reduction:
    shape: tuple[int, ...]
    axis: int = -1
    dtype: str = "float32"

    def __post_init__(self) -> None:
        if self.dtype not in FLOATS:
            raise TypeError(f"dtype must be one of {', '.join(FLOATS)}, not {self.dtype}")
        if min(self.shape, default=0) < 0:
            raise ValueError(f"shape must have no negative size, not {self.shape}")
        axis, rank = _int("axis", self.axis), len(self.shape)
        if not -rank <= axis < rank:
            raise ValueError(f"axis {axis} is out of range for shape {self.shape}")
        object.__setattr__(self, "axis", axis % rank)
        if self.writes_indices and self.length >= _INT_LIMIT:
            raise ValueError(f"an axis of {self.length} elements is too long for int32 indices")

    @property
    def outer(self) -> int:
        return math.prod(self.shape[: self.axis])

    @property
    def length(self) -> int:
        return self.shape[self.axis]

    @property
    def inner(self) -> int:
        return math.prod(self.shape[self.axis + 1 :])

    @property
    def kept(self) -> tuple[int, ...]:
        """What stands for the axis in the output's shape."""
        return ()

    @property
    def writes_indices(self) -> bool:
        return False

    @property
    def input(self) -> Tensor:
        return Tensor(self.shape, self.dtype)

    @property
    def output(self) -> Tensor:
        before, after = self.shape[: self.axis], self.shape[self.axis + 1 :]
        return Tensor((*before, *self.kept, *after), self.dtype)


@dataclass(frozen=True, kw_only=True)
class Sum(Reduction):
    pass


@dataclass(frozen=True, kw_only=True)
class Extreme(Reduction):
    return_indices: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.length:
            raise ValueError(f"axis {self.axis} of shape {self.shape} has no element to pick")

    @property
    def writes_indices(self) -> bool:
        return self.return_indices


@dataclass(frozen=True, kw_only=True)
class Max(Extreme):
    pass


@dataclass(frozen=True, kw_only=True)
class Min(Extreme):
    pass


@dataclass(frozen=True, kw_only=True)
class TopK(Reduction):
    k: int
    largest: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "k", _int("k", self.k))
        if not 0 <= self.k <= self.length:
            raise ValueError(f"k must be from 0 to the axis's length, {self.length}, not {self.k}")
        if self.k > LARGEST_K:
            raise ValueError(f"k must be at most {LARGEST_K}, not {self.k}")

    @property
    def kept(self) -> tuple[int, ...]:
        return (self.k,)

    @property
    def writes_indices(self) -> bool:
        return True


def tensors(problem: Reduction) -> Signature:
    indices = {"indices": Tensor(problem.output.shape, "int32")} if problem.writes_indices else {}
    return Signature({"x": problem.input}, {"values": problem.output, **indices})


def _int(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an int, not {value!r}")
    return operator.index(value)

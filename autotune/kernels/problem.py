"""What one call's arguments mean for tuning, as a problem that the cache can store."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from autotune.contract import DTYPES, Tensor
from autotune.contract.config import plain_value
from autotune.contract.declarations import require_storable
from autotune.dispatch.arrays import adapter_for

FIXED = "fixed"
"""The kind of a value that is part of the plan: an integer, a struct, or a null pointer."""

RUN_TIME = "run-time"
"""The kind of a value that may change from call to call under one config."""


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
    """An array's dtype, `FIXED` or `RUN_TIME`."""
    value: Any
    """An array's shape, or a fixed value."""


@dataclass(frozen=True)
class KernelProblem:
    operands: tuple[Operand, ...]
    dtype: str
    """The arrays' dtypes. An untuned call borrows a config only where these are the same."""
    elements: int
    """The arrays' total size, by which the nearest tuned problem is found."""

    @classmethod
    def of(cls, arguments: Mapping[str, object], planned: Collection[str]) -> Self:
        """Floats are fixed only if they are among the names that are `planned` with."""
        operands = tuple(_operand(name, x, name in planned) for name, x in arguments.items())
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
        return {name: value for name, kind, value in self.operands if kind == FIXED}

    @cached_property
    def by_name(self) -> dict[str, Any]:
        """The arguments as the user's functions get them."""
        return self.fixed | {name: ArrayView(x.shape, x.dtype) for name, x in self.arrays.items()}

    @property
    def label(self) -> str:
        """The sizes, as a report shows them."""
        shapes = dict.fromkeys("x".join(map(str, x.shape)) for x in self.arrays.values())
        integers = (f"{name}{value}" for name, value in self.fixed.items() if type(value) is int)
        return "_".join([*shapes, *integers, *dict.fromkeys(self.dtype.split())])


def is_value(argument: object) -> bool:
    """Whether the kernel takes the argument by value, and not as a pointer to it."""
    return argument is None or isinstance(argument, int | float | complex | tuple | np.generic)


def is_fixed(value: object) -> bool:
    return value is None or isinstance(value, int | tuple | np.integer | np.bool_)


def _operand(name: str, argument: object, is_planned: bool) -> Operand:
    if is_value(argument):
        if is_planned or is_fixed(argument):
            return Operand(name, FIXED, plain_value(argument))
        return Operand(name, RUN_TIME, None)
    try:
        tensor = adapter_for(name, argument).tensor(argument)
    except TypeError:
        wanted = "a number, a tuple, None, or a NumPy, CuPy or PyTorch array"
        raise TypeError(f"{name} must be {wanted}, not {type(argument).__name__}") from None
    if tensor.dtype not in DTYPES:
        raise TypeError(f"{name} has the dtype {tensor.dtype}, which no kernel can be tuned on")
    return Operand(name, tensor.dtype, tuple(map(int, tensor.shape)))

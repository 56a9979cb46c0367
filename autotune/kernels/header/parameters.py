"""A stored problem's arguments, as the parameters of a C++ function."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from autotune.backends.binaries import Binary
from autotune.contract import DTYPES, Launch, Tensor, UsageError, numpy_dtype
from autotune.contract.config import plain_value
from autotune.kernels.declaration import Declaration, argument_of
from autotune.kernels.problem import FIXED, LAYOUT, RUN_TIME, KernelProblem, Operand
from autotune.store.records import Fields

_PYTHON_TYPES = {bool: "bool", int: "int32", float: "float32"}


@dataclass(frozen=True)
class Leaf:
    """An argument that is no tuple, or a member of one. Each is a parameter in C++."""

    name: str
    dtype: str | None
    """An array's, or the one that a number has unless the kernel has a say. None is null."""
    value: Any = None
    """A number, unless it was a run-time value."""
    shape: tuple[int, ...] | None = None
    layout: tuple[int, ...] = ()
    """A strided array's distance from alignment, and its strides."""
    struct_bytes: int = 0

    @property
    def is_array(self) -> bool:
        return self.shape is not None

    @property
    def is_number(self) -> bool:
        return bool(self.dtype) and not self.is_array

    @property
    def itemsize(self) -> int:
        return self.struct_bytes or numpy_dtype(str(self.dtype)).itemsize


def stored_problem(fields: Fields) -> KernelProblem:
    return KernelProblem.of(Operand(*plain_value(each)) for each in fields["operands"])


class Parameters:
    """`arguments` has each argument with a `Leaf` in place of all that is not a tuple."""

    def __init__(self, kernel: Declaration, problem: KernelProblem) -> None:
        self._kernel = kernel
        self._layouts = {(name, kind): value for name, kind, value in problem.operands}
        self._operands = {x.name: x for x in problem.operands if not x.kind.startswith(LAYOUT)}
        self.leaves: list[Leaf] = []
        names = (*kernel.passed, *kernel.roles.constants)
        self.arguments = {name: self._parsed(name, name) for name in names}

    @property
    def buffers(self) -> dict[str, Tensor]:
        return {x.name: Tensor(x.shape, str(x.dtype)) for x in self.leaves if x.shape is not None}

    def opened(self, launch: Launch, binary: Binary) -> tuple[Launch, dict[str, np.generic]]:
        """The launch with a name for each of the call's numbers, and a value of each one's type."""
        types = {x.name: str(x.dtype) for x in self.leaves if x.is_number}
        args = list(launch.args)
        for at, (name, parameter) in enumerate(
            zip(self._kernel.args, binary.parameters, strict=True)
        ):
            if name not in self.arguments:  # The config supplies it.
                continue
            given, members = self.arguments[name], [x.dtype for x in parameter.members]
            args[at] = mapped(given, lambda leaf: leaf.name if leaf.dtype else None)
            # The cache does not say which type a run-time value had.
            if any(x.is_number and x.value is None for x in self._leaves_of(name)):
                is_alone = isinstance(given, Leaf)
                if is_alone and members in (["float32"] * 2, ["float64"] * 2):
                    types[name] = "complex64"
                elif not members or (is_alone and len(members) > 1):
                    raise UsageError(
                        f"the members of {name} are not known, so C++ cannot pass it: tune with a "
                        "tuple for it, and name it in key= if you give one"
                    )
        scalars = {name: numpy_dtype(dtype).type(0) for name, dtype in types.items()}
        return dataclasses.replace(launch, args=tuple(args)), scalars

    def _leaves_of(self, argument: str) -> Iterator[Leaf]:
        return (leaf for leaf in self.leaves if argument_of(leaf.name) == argument)

    def _parsed(self, name: str, member: Any) -> Any:
        """In a struct, a string names an operand, and anything else is a fixed value."""
        _, kind, value = self._operands[member] if isinstance(member, str) else (0, FIXED, member)
        if kind == FIXED and isinstance(value, tuple):
            return tuple(self._parsed(f"{name}[{at}]", each) for at, each in enumerate(value))
        if kind in DTYPES:
            offset, strides = self._layouts.get((name, f"{LAYOUT} of strides"), (0, ()))
            struct_bytes, _ = self._layouts.get((name, f"{LAYOUT} of fields"), (0, ()))
            layout = (offset, *strides) if strides else ()
            leaf = Leaf(name, kind, None, value, layout, struct_bytes)
        elif kind == RUN_TIME:
            leaf = Leaf(name, "float32")
        else:
            leaf = Leaf(name, kind.partition(" ")[2] or _PYTHON_TYPES.get(type(value)), value)
        self.leaves.append(leaf)
        return leaf


def mapped(argument: Any, function: Any) -> Any:
    if isinstance(argument, tuple):
        return tuple(mapped(member, function) for member in argument)
    return function(argument)

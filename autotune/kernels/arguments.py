"""The arguments of one call or one tune, which are held to the same rules."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from autotune.contract import DTYPES, Signature
from autotune.contract.config import plain_value
from autotune.dispatch.arrays import HOST, find_adapter
from autotune.dispatch.operands import common_location, require_writable, share_memory
from autotune.dispatch.runner import Path
from autotune.kernels.buffers import Buffer
from autotune.kernels.declaration import Roles, argument_of
from autotune.kernels.problem import FIXED, RUN_TIME, KernelProblem, Operand

_LIKE_PYTHON = ("bool", "int32", "float32")  # Python's own numbers are packed as these.


class Arguments:
    """An array or a number inside a tuple goes by a name such as `p[1]`."""

    def __init__(self, roles: Roles, given: Mapping[str, Any]) -> None:
        self.roles, self.given = roles, given
        self.buffers: dict[str, Buffer] = {}
        self.scalars: dict[str, Any] = {}
        """The run-time values."""
        self.paths: dict[str, Path] = {}
        """Where each of both is among the arguments."""
        operands = [
            operand
            for position, (name, value) in enumerate(given.items())
            for operand in self._operands(name, value, (position,))
        ]
        self.problem = KernelProblem.of(operands)
        self._require_arrays()
        # A constant may be on the host, wherever the call runs.
        self.adapter, self.ordinal = common_location(
            {
                name: buffer.array
                for name, buffer in self.buffers.items()
                if name not in roles.constants or buffer.adapter.ordinal(buffer.array) != HOST
            }
        )
        self.written = list(
            dict.fromkeys(
                name
                for declared in (*roles.outputs, *roles.updates)
                for name in self.buffers
                if covers(declared, name)
            )
        )
        for name in self.written:
            require_writable(name, self.adapter, self.buffers[name].array)
        for a, b in itertools.combinations(self.written, 2):
            if share_memory(self.adapter, self.buffers[a].array, self.buffers[b].array):
                raise ValueError(f"outputs must not overlap, but {a} and {b} do")

    def is_strided(self, name: str) -> bool:
        return any(covers(declared, name) for declared in self.roles.strided)

    def signature(self, *, of_buffers: bool) -> Signature:
        """For launches at the addresses of the buffers, or else at those of the arrays."""
        tensors = {
            name: buffer.tensor if of_buffers else dataclasses.replace(buffer.tensor, offset=0)
            for name, buffer in self.buffers.items()
        }
        # An output with gaps starts as poison too, but it is restored as an update is.
        read = (name for name, x in self.buffers.items() if x.has_gaps or not x.is_output)
        return Signature(
            {name: tensors[name] for name in read},
            {name: tensors[name] for name in self.written},
            {name: np.asarray(value)[()] for name, value in self.scalars.items()},  # type: ignore[misc]
        )

    def replaced(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments, with other arrays in place of those named."""

        def replace(name: str, value: Any) -> Any:
            if not isinstance(value, tuple):
                return arrays.get(name, value)
            members = (replace(f"{name}[{at}]", member) for at, member in enumerate(value))
            return getattr(value, "_make", tuple)(members)

        return {name: replace(name, value) for name, value in self.given.items()}

    def _operands(self, name: str, value: Any, path: Path) -> Iterator[Operand]:
        if isinstance(value, tuple):
            members: list[Operand] = []
            yield Operand(name, FIXED, self._struct(name, value, path, members))
            yield from members
        elif not is_value(value):
            yield from self._buffer(name, value, path).operands
        elif self._is_fixed(name, value):
            yield Operand(name, FIXED, plain_value(value))
        else:
            self.scalars[name], self.paths[name] = value, path
            yield Operand(name, RUN_TIME, None)

    def _struct(self, name: str, value: Any, path: Path, members: list[Operand]) -> Any:
        """The struct as a problem holds it. What cannot stand in it is added to `members`."""
        if isinstance(value, tuple):
            return tuple(
                self._struct(f"{name}[{at}]", member, (*path, at), members)
                for at, member in enumerate(value)
            )
        if not (is_value(value) and self._is_fixed(name, value)):
            members += self._operands(name, value, path)
        elif isinstance(value, np.generic) and value.dtype.name not in _LIKE_PYTHON:
            members.append(Operand(name, f"{FIXED} {value.dtype.name}", value.item()))
        else:
            return plain_value(value)
        return name

    def _is_fixed(self, name: str, value: Any) -> bool:
        if value is None:
            return True
        fixes = self.roles.fixes(argument := argument_of(name))
        if fixes is None and name == argument:
            return is_whole(value)
        # A problem cannot hold every number. Only a function that asks for one needs it to.
        number = value.item() if isinstance(value, np.generic) else value
        is_storable = isinstance(number, int) or (type(number) is float and math.isfinite(number))
        return fixes is not False and (is_storable or argument in self.roles.planned)

    def _buffer(self, name: str, array: Any, path: Path) -> Buffer:
        if not (adapter := find_adapter(array)):
            wanted = "a number, a tuple, None, or a NumPy, CuPy or PyTorch array"
            raise TypeError(f"{name} must be {wanted}, not {type(array).__name__}")
        if is_strided := self.is_strided(name):
            if not adapter.is_plain(array):
                raise ValueError(
                    f"{name} is in strided=, so the kernel gets its memory as it is, but that is "
                    "byte-swapped, misaligned, or still to be negated or conjugated: pass a copy"
                )
        elif not adapter.is_contiguous(array):
            cure = f"pass {adapter.contiguous_copy.format(name)}"
            if name not in self.roles.constants:
                cure += f', or declare strided=("{name}",) if the kernel follows its strides'
            raise ValueError(f"{name} is not C-contiguous: {cure}")
        is_output, is_update = (
            any(covers(declared, name) for declared in names)
            for names in (self.roles.outputs, self.roles.updates)
        )
        buffer = Buffer(name, array, is_strided=is_strided, is_output=is_output and not is_update)
        self.buffers[name], self.paths[name] = buffer, path
        return buffer

    def _require_arrays(self) -> None:
        roles = self.roles
        for name in (*roles.outputs, *roles.updates, *roles.constants):
            is_absent = name not in roles.constants and self.given.get(name, 0) is None
            if not (is_absent or any(covers(name, array) for array in self.buffers)):
                raise TypeError(f"{name} must be an array, since its bytes are copied or written")
        if not self.buffers:
            raise TypeError("some argument must be an array, to say which device to use")


def is_value(argument: object) -> bool:
    """Whether the kernel takes the argument by value, and not as a pointer to it."""
    if isinstance(argument, np.generic):
        return argument.dtype.name in DTYPES or isinstance(argument, np.void)
    return argument is None or isinstance(argument, int | float | complex | tuple)


def is_whole(value: object) -> bool:
    return isinstance(value, int | np.integer | np.bool_)


def covers(declared: str, name: str) -> bool:
    return name == declared or name.startswith(f"{declared}[")

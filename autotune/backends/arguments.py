"""Kernel arguments, laid out once, with slots for what changes from call to call."""

import ctypes
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from autotune.backends.parameters import POINTER, Member, Parameter
from autotune.backends.pointers import UserTensor, require_pointer_to
from autotune.backends.scalars import Store, converted, stores
from autotune.contract import (
    DTYPES,
    Argument,
    AutotuneError,
    Divisor,
    Launch,
    Tensor,
    TensorMap,
    UsageError,
    numpy_dtype,
)

TENSOR_MAP_BYTES = 128

_ADDRESS = np.dtype(np.uint64)
_STRIDE = 128  # Each argument starts as aligned as any CUDA type needs.
_PYTHON_TYPES = {bool: np.bool_, int: np.int32, float: np.float32, complex: np.complex64}

_Item = tuple[Argument, int, np.dtype[Any]]
"""A value that is no tuple, with an offset in its parameter and a dtype."""


class ArgumentBlock:
    """The `void**` that a launch takes, checked against the kernel's parameters.

    `slots` lists, for each buffer, a one-element view that takes its address. `scalars` lists
    each run-time scalar's quick store, bytes and careful store. `tensor_maps` lists each map with
    its bytes in the block.
    """

    def __init__(
        self,
        launch: Launch,
        parameters: Sequence[Parameter],
        buffers: Mapping[str, Tensor],
        scalars: Mapping[str, np.generic],
    ) -> None:
        kernel, args = launch.kernel.name, launch.args
        if len(args) != len(parameters):
            raise AutotuneError(
                f"{kernel} takes {len(parameters)} arguments, but the plan passes {len(args)}"
            )
        self._buffers, self._scalars = buffers, scalars
        self.slots: list[tuple[str, Any]] = []
        self.writable: set[str] = set()
        """The buffers that go to a pointer that is not known to be const."""
        self.scalars: list[tuple[str, Store, memoryview, Store]] = []
        self.tensor_maps: list[tuple[TensorMap, memoryview]] = []
        self.gaps: list[tuple[str | TensorMap, int, np.dtype[Any]]] = []
        """All of those three again, each with its offset in `bytes` and its dtype there."""

        sizes = (parameter.size + -parameter.size % _STRIDE for parameter in parameters)
        *starts, end = itertools.accumulate(sizes, initial=0)
        self.starts, self.size = starts, end
        storage = np.zeros(end + _STRIDE, np.uint8)
        self.bytes = storage[-storage.ctypes.data % _STRIDE :]
        for index, (arg, parameter) in enumerate(zip(args, parameters, strict=True)):
            try:
                for value, offset, dtype in self._placed(arg, parameter):
                    self._write(value, starts[index] + offset, dtype)
            except UsageError as error:
                raise AutotuneError(f"argument {index + 1} of {kernel}: {error}") from None

        base = self.bytes.ctypes.data
        self._pointers = (ctypes.c_void_p * len(args))(*(base + start for start in starts))
        self.address = ctypes.addressof(self._pointers)

    def _placed(self, arg: Argument, parameter: Parameter) -> list[_Item]:
        """The values in `arg`, at the offsets and with the types that the kernel has for them."""
        own = self._own_dtype(arg)
        items, members = list(_flattened(arg, 0, own)), parameter.members
        if not members:  # Only the size is known, so the values keep their own types.
            if own.itemsize != parameter.size:
                raise UsageError(
                    f"it takes {parameter.size} bytes, but {arg!r} has {own.itemsize}: in a struct "
                    "with a union, a bit-field or a constructor, give each member's NumPy type"
                )
            self.writable.update(value for value, *_ in items if isinstance(value, str))
            return items
        offsets = {member.offset for member in members}
        if len(items) > len(members) and own.itemsize == parameter.size:
            items = [item for item in items if item[1] in offsets]  # The rest spell out padding.
        placed, position = [], 0
        for value, _, dtype in items:
            if position == len(members):
                break
            count, dtype = self._matched(value, dtype, members[position:], parameter.size)
            placed.append((value, members[position].offset, dtype))
            position += count
        if (len(placed), position) != (len(items), len(members)):
            raise UsageError(f"it takes {', '.join(m.dtype for m in members)}, not {arg!r}")
        return placed

    def _matched(
        self, value: Argument, own: np.dtype[Any], members: Sequence[Member], size: int
    ) -> tuple[int, np.dtype[Any]]:
        """How many of `members` the value fills, and the dtype that it must be written in."""
        first = members[0]
        is_address = value is None or (isinstance(value, str) and value in self._buffers)
        if own.name not in DTYPES:  # A tensor map or a structured scalar is copied as it is.
            end = first.offset + own.itemsize
            if end > size:
                raise UsageError(f"it is too small for the {own.itemsize} bytes of {value!r}")
            return sum(member.offset < end for member in members), own
        if is_address and isinstance(value, str):
            if isinstance(tensor := self._buffers[value], UserTensor):
                require_pointer_to(value, tensor.element, first)
            if not (first.pointee and first.pointee.is_const):
                self.writable.add(value)
        if is_address or first.dtype == POINTER:  # A uint64 and a pointer may stand for each other.
            if own != _ADDRESS or first.dtype not in (POINTER, "uint64"):
                given = "a pointer" if is_address else "a number"
                raise UsageError(f"it takes a {first.dtype}, but {value!r} is {given}")
            return 1, _ADDRESS
        dtype = numpy_dtype(first.dtype)
        is_pair = own.kind == "c" and Member(first.offset + dtype.itemsize, first.dtype) in members
        if is_pair and first.dtype in ("float32", "float64"):
            return 2, np.dtype(f"c{2 * dtype.itemsize}")
        if own == np.uint16 and first.dtype in ("float16", "bfloat16"):
            raise UsageError(f"a uint16 could be the bits or the value of its {first.dtype}")
        return 1, dtype

    def _own_dtype(self, arg: Argument) -> np.dtype[Any]:
        """The type that `arg` would have if the kernel had no say."""
        match arg:
            case str() if arg in self._scalars:
                return self._scalars[arg].dtype
            case str() if arg not in self._buffers:
                known = [*self._buffers, *self._scalars]
                raise UsageError(f"the plan passes {arg!r}, which is not in {known}")
            case str() | None:
                return _ADDRESS
            case np.generic():
                return arg.dtype
            case Divisor():
                return np.dtype("u4, u4, u4")
            case TensorMap():
                self._own_dtype(arg.tensor)  # The map must name a buffer.
                return np.dtype((np.void, TENSOR_MAP_BYTES))
            case tuple():
                return np.dtype([("", self._own_dtype(member)) for member in arg], align=True)
        kinds = (kind for python, kind in _PYTHON_TYPES.items() if isinstance(arg, python))
        return np.dtype(next(kinds, np.float32))

    def _write(self, value: Argument, offset: int, dtype: np.dtype[Any]) -> None:
        place = self.bytes[offset : offset + dtype.itemsize]
        if isinstance(value, str | TensorMap):
            self.gaps.append((value, offset, dtype))
        match value:
            case str() if value in self._scalars:
                quick, careful = stores(value, dtype)
                is_complex = self._scalars[value].dtype.kind == "c"  # NumPy would drop a part.
                self.scalars.append((value, careful if is_complex else quick, place.data, careful))
            case str():  # A memoryview takes an address several times faster than NumPy does.
                self.slots.append((value, place.data.cast("l")))
            case TensorMap():
                self.tensor_maps.append((value, place.data))
            case _ if value is not None:
                place.view(dtype)[0] = converted("the value", value, dtype)


def _flattened(arg: Argument, offset: int, dtype: np.dtype[Any]) -> Iterator[_Item]:
    if not isinstance(arg, tuple | Divisor):
        yield arg, offset, dtype
        return
    values = arg.members if isinstance(arg, Divisor) else arg
    for value, (member, start, *_) in zip(values, (dtype.fields or {}).values(), strict=True):
        yield from _flattened(value, offset + start, member)

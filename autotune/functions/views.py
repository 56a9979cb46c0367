"""Arrays of the caller's kind and layout, over a worker's buffers."""

import ctypes
import functools
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, is_dataclass
from numbers import Number
from types import SimpleNamespace
from typing import Any

import numpy as np

from autotune.accuracy import HostArray
from autotune.contract.declarations import expect
from autotune.dispatch.arrays import find_adapter


@dataclass(frozen=True)
class View:
    """Where an array lies in a buffer. Offsets and strides are in bytes."""

    buffer: str
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...]
    is_tensor: bool
    """Whether it is PyTorch's. If not, it is NumPy's on the host and CuPy's on a GPU."""

    @property
    def span(self) -> tuple[int, int]:
        """Its first byte, and the one after its last."""
        steps = [(n - 1) * step for n, step in zip(self.shape, self.strides, strict=True)]
        low, high = sum(step for step in steps if step < 0), sum(step for step in steps if step > 0)
        return self.offset + low, self.offset + high + self.dtype.itemsize

    def within(self, buffer: HostArray) -> HostArray:
        raw = buffer.reshape(-1).view(np.uint8)
        return np.ndarray(self.shape, self.dtype, raw, self.offset, self.strides)


def is_tensor(array: object) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


@functools.lru_cache(maxsize=4096)
def array_at(address: int, view: View, on_gpu: bool) -> Any:
    """The view of the buffer at `address`."""
    start, end = view.span
    raw = None if on_gpu else np.ctypeslib.as_array((ctypes.c_uint8 * end).from_address(address))
    if view.is_tensor:
        torch = sys.modules["torch"]
        interface = {"shape": (end,), "typestr": "|u1", "data": (address, False), "version": 2}
        exporter = SimpleNamespace(__cuda_array_interface__=interface)
        flat = torch.as_tensor(exporter if raw is None else raw)[start:]
        strides = [step // view.dtype.itemsize for step in view.strides]
        return flat.view(getattr(torch, view.dtype.name)).as_strided(view.shape, strides)
    if raw is not None:
        return view.within(raw)
    cupy = sys.modules["cupy"]
    pointer = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, end, None), view.offset)
    return cupy.ndarray(view.shape, view.dtype, pointer, view.strides)


def arrays_in(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays that have elements, also in tuples and in wrappers such as descriptors."""
    return {n: x for name, argument in arguments.items() for n, x in _arrays(name, argument)}


def _arrays(name: str, argument: Any) -> Iterator[tuple[str, Any]]:
    if find_adapter(argument):
        if all(argument.shape):
            yield name, argument
    elif isinstance(argument, tuple | list):
        for at, item in enumerate(argument):
            yield from _arrays(f"{name}[{at}]", item)
    elif find_adapter(base := getattr(argument, "base", None)):
        yield from _arrays(name, base)


def new_arrays(name: str, returned: Any, arguments: Iterable[Any]) -> dict[str, Any]:
    """The arrays that a function has returned, but for those that it was given."""
    given = {id(array) for array in arguments}
    return {n: x for n, x in arrays_in({name: returned}).items() if id(x) not in given}


def expect_checkable(name: str, returned: Any) -> None:
    """Refuse a result in which a config could be wrong unseen. A launch's handle is no result."""
    if isinstance(returned, tuple | list):
        for at, item in enumerate(returned):
            expect_checkable(f"{name}[{at}]", item)
    elif not find_adapter(returned):
        members = dict(getattr(returned, "__dict__", {}))
        is_data = isinstance(returned, Number | np.generic | Mapping) or is_dataclass(returned)
        expect(
            not (is_data or arrays_in(members)),
            f"the function's {name} is of type {type(returned).__name__}, which cannot be "
            "checked: return only arrays, which may have no axes, or a tuple of them",
        )


def result_like(arrays: Mapping[str, Any], name: str = "result") -> Any:
    """An array or a tuple, in which `arrays_in` would find these."""
    if name in arrays:
        return arrays[name]
    places = [each.removeprefix(f"{name}[") for each in arrays if each.startswith(f"{name}[")]
    count = 1 + max((int(place.partition("]")[0]) for place in places), default=-1)
    return tuple(result_like(arrays, f"{name}[{at}]") for at in range(count)) or None

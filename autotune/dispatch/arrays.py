"""The three kinds of array that a call can bring, behind one interface."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from autotune.contract import WIDEST_ALIGNMENT, Array, Tensor, numpy_dtype

Layout = tuple[tuple[int, ...], Any, int, bool, int]
"""Shape, dtype, GPU ordinal or `HOST`, whether dense, and the address modulo 16.

A plain tuple, because every warm call makes and hashes one for each array.
"""

HOST = -1


class Kind(Protocol):
    name: str

    def inspect(self, array: Array) -> tuple[Layout, int]:
        """The array's layout and address."""

    def dtype_name(self, dtype: Any) -> str: ...

    def allocator(self, tensor: Tensor, ordinal: int) -> Callable[[], tuple[Array, int]]:
        """A function that makes an uninitialised array, and gives its address too."""

    def dense_copy(self, array: Array) -> Array: ...

    def stream(self, ordinal: int) -> int: ...

    def is_current(self, ordinal: int) -> bool:
        """Whether work can be queued without switching device."""

    def switched_to(self, ordinal: int) -> Any:
        """A context in which `ordinal` is the current device."""

    def release(self, temporaries: list[Array]) -> None:
        """Called once the launches that use `temporaries` are queued."""


class NumpyKind:
    name = "NumPy array"

    def inspect(self, array: Array) -> tuple[Layout, int]:
        address, _ = array.__array_interface__["data"]
        dense = array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative
        return (array.shape, array.dtype, HOST, dense, address % WIDEST_ALIGNMENT), address

    def dtype_name(self, dtype: Any) -> str:
        return str(dtype.name)

    def allocator(self, tensor: Tensor, ordinal: int) -> Callable[[], tuple[Array, int]]:
        dtype = numpy_dtype(tensor.dtype)

        def allocate() -> tuple[Array, int]:
            array = np.empty(tensor.shape, dtype)
            return array, array.ctypes.data

        return allocate

    def dense_copy(self, array: Array) -> Array:
        return np.array(array, array.dtype.newbyteorder("="), order="C")

    def stream(self, ordinal: int) -> int:
        return 0

    def is_current(self, ordinal: int) -> bool:
        return True

    def switched_to(self, ordinal: int) -> Any:
        raise AssertionError("the host is always current")

    def release(self, temporaries: list[Array]) -> None:
        pass


class CupyKind:
    name = "CuPy array"

    def __init__(self) -> None:
        import cupy

        self._cupy = cupy
        self._current_stream = cupy.cuda.get_current_stream
        self._current_device = cupy.cuda.runtime.getDevice
        self._captured: list[Array] = []

    def inspect(self, array: Array) -> tuple[Layout, int]:
        data = array.data
        address = data.ptr
        dense = array.flags.c_contiguous
        return (
            array.shape,
            array.dtype,
            data.device_id,
            dense,
            address % WIDEST_ALIGNMENT,
        ), address

    def dtype_name(self, dtype: Any) -> str:
        return str(dtype.name)

    def allocator(self, tensor: Tensor, ordinal: int) -> Callable[[], tuple[Array, int]]:
        ndarray, shape, dtype = self._cupy.ndarray, tensor.shape, numpy_dtype(tensor.dtype)

        def allocate() -> tuple[Array, int]:
            array = ndarray(shape, dtype)
            return array, array.data.ptr

        return allocate

    def dense_copy(self, array: Array) -> Array:
        return array.copy(order="C")

    def stream(self, ordinal: int) -> int:
        return self._current_stream(ordinal).ptr  # type: ignore[no-any-return]

    def is_current(self, ordinal: int) -> bool:
        return bool(ordinal == self._current_device())

    def switched_to(self, ordinal: int) -> Any:
        return self._cupy.cuda.Device(ordinal)

    def release(self, temporaries: list[Array]) -> None:
        # CuPy's pool knows nothing of graphs, and would hand out memory that replays still use.
        stream = self._current_stream()
        if stream.ptr and stream.is_capturing():
            self._captured += temporaries


class TorchKind:
    name = "PyTorch tensor"

    def __init__(self) -> None:
        import torch

        self._torch = torch

    def inspect(self, array: Array) -> tuple[Layout, int]:
        if not (array.is_cuda or array.is_cpu) or array.is_sparse:
            raise TypeError(f"a tensor must be dense and on cpu or cuda, not {array.type()}")
        address = array.data_ptr()
        dense = array.is_contiguous() and not array.is_neg()
        layout = (array.shape, array.dtype, array.get_device(), dense, address % WIDEST_ALIGNMENT)
        return layout, address

    def dtype_name(self, dtype: Any) -> str:
        return str(dtype).removeprefix("torch.")

    def allocator(self, tensor: Tensor, ordinal: int) -> Callable[[], tuple[Array, int]]:
        torch = self._torch
        dtype = getattr(torch, tensor.dtype)
        device = torch.device("cpu") if ordinal == HOST else torch.device("cuda", ordinal)

        def allocate() -> tuple[Array, int]:
            array = torch.empty(tensor.shape, dtype=dtype, device=device)
            return array, array.data_ptr()

        return allocate

    def dense_copy(self, array: Array) -> Array:
        return array.detach().clone(memory_format=self._torch.contiguous_format)

    def stream(self, ordinal: int) -> int:
        return 0 if ordinal == HOST else self._torch.cuda.current_stream(ordinal).cuda_stream

    def is_current(self, ordinal: int) -> bool:
        return ordinal == HOST or ordinal == self._torch.cuda.current_device()

    def switched_to(self, ordinal: int) -> Any:
        return self._torch.cuda.device(ordinal)

    def release(self, temporaries: list[Array]) -> None:
        pass  # PyTorch's allocator keeps a graph's memory for it


_KINDS_BY_CLASS: dict[tuple[str, str], Callable[[], Kind]] = {
    ("numpy", "ndarray"): NumpyKind,
    ("cupy", "ndarray"): CupyKind,
    ("torch", "Tensor"): TorchKind,
}
KINDS: dict[type, Kind] = {}
"""The array types met so far. A subclass has the kind of its base."""


def kind_of(name: str, array: object) -> Kind:
    """The kind of the argument `name`, found without importing any array library."""
    for base in type(array).__mro__:
        if base not in KINDS and (make := _KINDS_BY_CLASS.get((base.__module__, base.__name__))):
            KINDS.setdefault(base, make())
        if base in KINDS:
            return KINDS.setdefault(type(array), KINDS[base])
    raise TypeError(
        f"{name} must be a CuPy array, a PyTorch tensor or a NumPy array, "
        f"not {type(array).__name__}"
    )

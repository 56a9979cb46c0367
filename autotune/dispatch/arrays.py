"""The three kinds of array that a call can bring, behind one interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from autotune.contract import WIDEST_ALIGNMENT, Array, Tensor, numpy_dtype

HOST = -1
"""The ordinal of the CPU."""

Allocator = Callable[[], tuple[Array, int]]
"""Makes an uninitialised array, and gives its address too."""


class Kind(ABC):
    """One library's arrays. The defaults suit an array in host memory."""

    name: str

    @abstractmethod
    def inspect(self, array: Array) -> tuple[Hashable, int]:
        """The array's layout and its address. Every warm call pays for this.

        Arrays with equal layouts are equally aligned, and get equal answers from all methods here.
        """

    @abstractmethod
    def allocator(self, tensor: Tensor, ordinal: int) -> Allocator: ...

    def tensor(self, array: Array) -> Tensor:
        return Tensor(array.shape, array.dtype.name)

    def ordinal(self, array: Array) -> int:
        return HOST

    def is_dense(self, array: Array) -> bool:
        """Whether a kernel can use the array's memory as it is."""
        return bool(array.flags.c_contiguous)

    def is_writable(self, array: Array) -> bool:
        return not _is_broadcast(array.shape, array.strides)

    def dense_copy(self, array: Array) -> Array:
        return array.copy(order="C")

    def assign(self, target: Array, source: Array) -> None:
        target[...] = source

    def note_write(self, array: Array) -> None:  # noqa: B027
        """Called when a kernel has written into the caller's array."""

    def release(self, temporaries: list[Array]) -> None:  # noqa: B027
        """Called once the launches that use `temporaries` are queued."""

    def stream(self, ordinal: int) -> int:
        """The handle of the current stream."""
        return 0

    def stream_owner(self, ordinal: int) -> object:
        """What keeps that handle valid."""
        return None

    def current_ordinal(self) -> int:
        return HOST

    def switched_to(self, ordinal: int) -> AbstractContextManager[object]:
        """A context in which `ordinal` is the current device."""
        return nullcontext()


class NumpyKind(Kind):
    name = "NumPy array"

    def inspect(self, array: Array) -> tuple[Hashable, int]:
        address = array.ctypes.data
        offset = address % WIDEST_ALIGNMENT
        return (array.shape, array.strides, array.dtype, array.flags.writeable, offset), address

    def allocator(self, tensor: Tensor, ordinal: int) -> Allocator:
        shape, dtype = tensor.shape, numpy_dtype(tensor.dtype)

        def allocate() -> tuple[Array, int]:
            array = np.empty(shape, dtype)
            return array, array.ctypes.data

        return allocate

    def is_dense(self, array: Array) -> bool:
        return bool(array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative)

    def is_writable(self, array: Array) -> bool:
        return super().is_writable(array) and array.flags.writeable

    def dense_copy(self, array: Array) -> Array:
        return np.array(array, array.dtype.newbyteorder("="), order="C")


class CupyKind(Kind):
    name = "CuPy array"

    def __init__(self) -> None:
        import cupy

        self._cupy = cupy
        self._current_stream = cupy.cuda.get_current_stream
        self._current_device: Callable[[], int] = cupy.cuda.runtime.getDevice
        self._captured: list[Array] = []

    def inspect(self, array: Array) -> tuple[Hashable, int]:
        data = array.data
        address = data.ptr
        offset = address % WIDEST_ALIGNMENT
        return (array.shape, array.strides, array.dtype, data.device_id, offset, self), address

    def allocator(self, tensor: Tensor, ordinal: int) -> Allocator:
        ndarray, shape, dtype = self._cupy.ndarray, tensor.shape, numpy_dtype(tensor.dtype)

        def allocate() -> tuple[Array, int]:
            array = ndarray(shape, dtype)
            return array, array.data.ptr

        return allocate

    def ordinal(self, array: Array) -> int:
        return int(array.data.device_id)

    def release(self, temporaries: list[Array]) -> None:
        # CuPy's pool knows nothing of graphs, and would hand out memory that replays still use.
        stream = self._current_stream()
        if stream.ptr and stream.is_capturing():
            self._captured += temporaries

    def stream(self, ordinal: int) -> int:
        handle: int = self._current_stream(ordinal).ptr
        return handle

    def stream_owner(self, ordinal: int) -> object:
        return self._current_stream(ordinal)

    def current_ordinal(self) -> int:
        return self._current_device()

    def switched_to(self, ordinal: int) -> Any:
        return self._cupy.cuda.Device(ordinal)


class TorchKind(Kind):
    name = "PyTorch tensor"

    def __init__(self) -> None:
        import torch

        self._torch = torch

    def inspect(self, array: Array) -> tuple[Hashable, int]:
        try:
            address, strides = array.data_ptr(), array.stride()
        except RuntimeError as error:
            raise TypeError(f"a tensor must be strided and have storage: {error}") from None
        offset = address % WIDEST_ALIGNMENT
        return (array.shape, strides, array.dtype, array.device, array.is_neg(), offset), address

    def allocator(self, tensor: Tensor, ordinal: int) -> Allocator:
        empty, shape, dtype = self._torch.empty, tensor.shape, getattr(self._torch, tensor.dtype)
        device = self._torch.device(device_name(ordinal))

        def allocate() -> tuple[Array, int]:
            array = empty(shape, dtype=dtype, device=device)
            return array, array.data_ptr()

        return allocate

    def tensor(self, array: Array) -> Tensor:
        return Tensor(tuple(array.shape), str(array.dtype).removeprefix("torch."))

    def ordinal(self, array: Array) -> int:
        if not (array.is_cuda or array.is_cpu):
            raise TypeError(f"a tensor must be on cpu or cuda, not {array.device}")
        return int(array.get_device())

    def is_dense(self, array: Array) -> bool:
        return array.is_contiguous() and not array.is_neg()

    def is_writable(self, array: Array) -> bool:
        return not _is_broadcast(array.shape, array.stride())

    def dense_copy(self, array: Array) -> Array:
        return array.detach().clone(memory_format=self._torch.contiguous_format)

    def assign(self, target: Array, source: Array) -> None:
        target.data.copy_(source)

    def note_write(self, array: Array) -> None:
        # Or autograd would not notice that a tensor saved for a backward pass has changed.
        self._torch.autograd.graph.increment_version(array)

    def stream(self, ordinal: int) -> int:
        # The public function builds a Python object, at half the cost of a launch.
        return 0 if ordinal == HOST else self._torch._C._cuda_getCurrentRawStream(ordinal)

    def stream_owner(self, ordinal: int) -> object:
        return self._torch.cuda.current_stream(ordinal)

    def current_ordinal(self) -> int:
        return self._torch._C._cuda_getDevice()

    def switched_to(self, ordinal: int) -> Any:
        return self._torch.cuda.device(ordinal)


_KINDS_BY_CLASS: dict[tuple[str, str], Callable[[], Kind]] = {
    ("numpy", "ndarray"): NumpyKind,
    ("cupy", "ndarray"): CupyKind,
    ("torch", "Tensor"): TorchKind,
}
_kinds: dict[type, Kind] = {}


def kind_of(name: str, array: object) -> Kind:
    """The kind of the argument `name`, found without importing any array library."""
    for base in type(array).__mro__:
        if make := _KINDS_BY_CLASS.get((base.__module__, base.__name__)):
            return _kinds.get(base) or _kinds.setdefault(base, make())
    raise TypeError(
        f"{name} must be a CuPy array, a PyTorch tensor or a NumPy array, "
        f"not {type(array).__name__}"
    )


def device_name(ordinal: int) -> str:
    return "cpu" if ordinal == HOST else f"cuda:{ordinal}"


def _is_broadcast(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    repeats = (size > 1 and not stride for size, stride in zip(shape, strides, strict=True))
    return all(shape) and any(repeats)

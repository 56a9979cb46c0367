"""Adapters that put NumPy, CuPy and PyTorch arrays behind one interface."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, ClassVar

import numpy as np

from autotune.contract import WIDEST_ALIGNMENT, Array, Tensor, numpy_dtype

HOST = -1
"""The ordinal of the CPU."""

Key = tuple[Hashable, ...]

Values = dict[str, Any]
"""What changes between like calls, by name: the arrays' addresses, and the scalars."""

Allocator = Callable[[Values], Array]
"""Makes an uninitialised array, and puts its address among the values."""

LOW_BITS = WIDEST_ALIGNMENT - 1


class ArrayAdapter(ABC):
    """One library's arrays. The defaults suit an array in host memory."""

    name: str
    tracks_writes = False
    """Whether `note_write` does anything."""

    @abstractmethod
    def inspect(self, array: Array, name: str, values: Values) -> Key:
        """Put the array's address among the values, and return its part of the call's key.

        Arrays with equal keys are equally aligned, and get equal answers from the other methods.
        Every warm call pays for this.
        """

    @abstractmethod
    def allocator(self, name: str, tensor: Tensor, ordinal: int) -> Allocator: ...

    def address(self, array: Array) -> int:
        values: Values = {}
        self.inspect(array, "array", values)
        return int(values["array"])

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

    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        """The array's values in NumPy. They may share its memory."""
        return np.asarray(array)

    def from_host(self, values: np.ndarray[Any, Any], like: Array) -> Array:
        """`values` as an array of this kind, on the device of `like`."""
        return values

    def assign(self, target: Array, source: Array) -> None:
        target[...] = source

    def note_write(self, array: Array) -> None:  # noqa: B027
        """Called when a kernel has written into the caller's array."""

    def release(self, temporaries: list[Array]) -> None:  # noqa: B027
        """Called once the launches that use `temporaries` are queued."""

    def stream_getter(self, ordinal: int) -> Callable[[], int]:
        """A function that gives the handle of the current stream."""
        return lambda: 0

    def stream_owner(self, ordinal: int) -> object:
        """What keeps that handle valid."""
        return None

    def on_device(self, ordinal: int, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, made to run with `ordinal` as the current device."""
        return function


class NumpyAdapter(ArrayAdapter):
    name = "NumPy array"

    def inspect(self, array: Array, name: str, values: Values) -> Key:
        values[name] = address = array.ctypes.data
        writable = array.flags.writeable
        return name, self, array.shape, array.strides, array.dtype, writable, address & LOW_BITS

    def allocator(self, name: str, tensor: Tensor, ordinal: int) -> Allocator:
        shape, dtype = tensor.shape, numpy_dtype(tensor.dtype)

        def allocate(values: Values) -> Array:
            array = np.empty(shape, dtype)
            values[name] = array.ctypes.data
            return array

        return allocate

    def is_dense(self, array: Array) -> bool:
        return bool(array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative)

    def is_writable(self, array: Array) -> bool:
        return super().is_writable(array) and array.flags.writeable

    def dense_copy(self, array: Array) -> Array:
        return np.array(array, array.dtype.newbyteorder("="), order="C")


class CupyAdapter(ArrayAdapter):
    name = "CuPy array"
    types: ClassVar[set[type]] = set()
    """Holds `cupy.ndarray`, once a call has brought one."""

    def __init__(self) -> None:
        import cupy

        self.types.add(cupy.ndarray)
        self._cupy = cupy
        self._current_stream = cupy.cuda.get_current_stream
        self._captured: list[Array] = []

    def inspect(self, array: Array, name: str, values: Values) -> Key:
        data = array.data
        values[name] = address = data.ptr
        strides = array._c_contiguous or array.strides  # `flags` costs ten times as much.
        return name, self, array.shape, strides, array.dtype, data.device_id, address & LOW_BITS

    def allocator(self, name: str, tensor: Tensor, ordinal: int) -> Allocator:
        # The two steps of `cupy.ndarray(shape, dtype)`, without its costly handling of subclasses.
        # They take a scalar type faster than a dtype, and no order faster than "C".
        shape, dtype = tensor.shape, numpy_dtype(tensor.dtype).type
        ndarray = self._cupy.ndarray
        new = ndarray.__base__.__new__

        def allocate(values: Values) -> Array:
            array = new(ndarray)
            array._init(shape, dtype, None, None, None)
            values[name] = array.data.ptr
            return array

        return allocate

    def ordinal(self, array: Array) -> int:
        return int(array.data.device_id)

    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        return np.asarray(array.get())

    def from_host(self, values: np.ndarray[Any, Any], like: Array) -> Array:
        with like.device:
            return self._cupy.asarray(values)

    def release(self, temporaries: list[Array]) -> None:
        # CuPy's pool knows nothing of graphs, and would hand out memory that replays still use.
        stream = self._current_stream()
        if stream.ptr and stream.is_capturing():
            self._captured += temporaries

    def stream_getter(self, ordinal: int) -> Callable[[], int]:
        current_stream = self._current_stream
        return lambda: current_stream(ordinal).ptr

    def stream_owner(self, ordinal: int) -> object:
        return self._current_stream(ordinal)

    def on_device(self, ordinal: int, function: Callable[..., Any]) -> Callable[..., Any]:
        cuda = self._cupy.cuda
        if cuda.runtime.getDeviceCount() == 1:
            return function
        return _switching(ordinal, function, cuda.runtime.getDevice, cuda.Device)


class TorchAdapter(ArrayAdapter):
    name = "PyTorch tensor"
    tracks_writes = True

    def __init__(self) -> None:
        import torch

        self._torch = torch
        self._has_one_gpu = torch.cuda.is_initialized() and torch.cuda.device_count() == 1

    def inspect(self, array: Array, name: str, values: Values) -> Key:
        try:
            values[name] = address = array.data_ptr()
            strides = array.is_contiguous() or array.stride()
        except RuntimeError as error:
            raise TypeError(f"a tensor must be strided and have storage: {error}") from None
        dtype = array.dtype
        is_lazy = array.is_neg() or (dtype.is_complex and array.is_conj())
        place = (self._has_one_gpu and array.is_cuda) or array.device  # A device is slow to hash.
        return name, self, array.shape, strides, dtype, place, is_lazy, address & LOW_BITS

    def allocator(self, name: str, tensor: Tensor, ordinal: int) -> Allocator:
        # Inductor's graphs allocate this way. `torch.empty` takes three times as long.
        guards: Any = self._torch._C._dynamo.guards
        empty = guards._empty_strided_cpu if ordinal == HOST else guards._empty_strided_cuda
        shape, dtype = tensor.shape, getattr(self._torch, tensor.dtype)
        strides = tuple(math.prod(shape[axis + 1 :]) or 1 for axis in range(len(shape)))

        def allocate(values: Values) -> Array:
            array = empty(shape, strides, dtype)
            values[name] = array.data_ptr()
            return array

        return allocate

    def tensor(self, array: Array) -> Tensor:
        return Tensor(tuple(array.shape), str(array.dtype).removeprefix("torch."))

    def ordinal(self, array: Array) -> int:
        if not (array.is_cuda or array.is_cpu):
            raise TypeError(f"a tensor must be on cpu or cuda, not {array.device}")
        return int(array.get_device())

    def is_dense(self, array: Array) -> bool:
        return array.is_contiguous() and not (array.is_neg() or array.is_conj())

    def is_writable(self, array: Array) -> bool:
        return not _is_broadcast(array.shape, array.stride())

    def dense_copy(self, array: Array) -> Array:
        return array.detach().clone(memory_format=self._torch.contiguous_format)

    # Both go through bytes, since PyTorch and NumPy do not share bfloat16 or the 8-bit floats.
    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        flat = self.dense_copy(array).cpu().view(-1).view(self._torch.uint8).numpy()
        return np.asarray(flat.view(numpy_dtype(self.tensor(array).dtype)).reshape(array.shape))

    def from_host(self, values: np.ndarray[Any, Any], like: Array) -> Array:
        flat = self._torch.from_numpy(values.reshape(-1).view(np.uint8))
        return flat.view(like.dtype).view(values.shape).to(like.device)

    def assign(self, target: Array, source: Array) -> None:
        target.data.copy_(source)

    def note_write(self, array: Array) -> None:
        # Autograd must notice if a tensor that it saved for a backward pass has changed.
        self._torch.autograd.graph.increment_version(array)

    def stream_getter(self, ordinal: int) -> Callable[[], int]:
        if ordinal == HOST:
            return super().stream_getter(ordinal)
        # The public function builds a Python object, at half the cost of a launch.
        return partial(self._torch._C._cuda_getCurrentRawStream, ordinal)

    def stream_owner(self, ordinal: int) -> object:
        return None if ordinal == HOST else self._torch.cuda.current_stream(ordinal)

    def on_device(self, ordinal: int, function: Callable[..., Any]) -> Callable[..., Any]:
        cuda = self._torch.cuda
        if ordinal == HOST or cuda.device_count() == 1:
            return function
        return _switching(ordinal, function, cuda.current_device, cuda.device)


_ADAPTERS_BY_CLASS: dict[tuple[str, str], Callable[[], ArrayAdapter]] = {
    ("numpy", "ndarray"): NumpyAdapter,
    ("cupy", "ndarray"): CupyAdapter,
    ("torch", "Tensor"): TorchAdapter,
}
_adapters: dict[type, ArrayAdapter] = {}


def adapter_for(name: str, array: object) -> ArrayAdapter:
    """The adapter for the argument `name`, found without importing any array library."""
    for base in type(array).__mro__:
        if make := _ADAPTERS_BY_CLASS.get((base.__module__, base.__name__)):
            return _adapters.get(base) or _adapters.setdefault(base, make())
    raise TypeError(
        f"{name} must be a CuPy array, a PyTorch tensor or a NumPy array, "
        f"not {type(array).__name__}"
    )


def device_name(ordinal: int) -> str:
    return "cpu" if ordinal == HOST else f"cuda:{ordinal}"


def _switching(
    ordinal: int, function: Callable[..., Any], current: Callable[[], int], context: Any
) -> Callable[..., Any]:
    def switched(*args: object) -> Any:
        if current() == ordinal:
            return function(*args)
        with context(ordinal):
            return function(*args)

    return switched


def _is_broadcast(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    repeats = (size > 1 and not stride for size, stride in zip(shape, strides, strict=True))
    return all(shape) and any(repeats)

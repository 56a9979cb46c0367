"""The interface behind which the arrays of NumPy, CuPy and PyTorch are alike."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from autotune.backends.generated import Scope
from autotune.contract import Array, Tensor

HOST = -1
"""The ordinal of the CPU."""


class ArrayAdapter(ABC):
    """One library's arrays. The defaults suit an array in host memory.

    What every warm call needs is given as source, so that it costs no call of its own.
    """

    name: str
    contiguous_copy: str
    """How a user makes one of the array `{}`."""
    types: ClassVar[set[type]]
    """The classes that calls have brought."""
    inspection: str
    """Statements that set `value#` to the address of `arg#`, and its parts of a key.

    Those are `layout#` and `kind#`, which starts as its class. Arrays with equal parts are equally
    aligned, and get equal answers from the other methods.
    """
    note_writes: Callable[[tuple[Array, ...]], object] | None = None
    """Is told which of the caller's arrays a kernel has written."""
    must_keep: Callable[[int], bool] | None = None
    """Takes a stream other than 0, and says whether `keep` has anything to do there."""

    @abstractmethod
    def allocation(self, scope: Scope, tensor: Tensor, ordinal: int) -> str:
        """Statements that set `new#` to an uninitialised array, and `address#` to its address."""

    def stream(self, scope: Scope, ordinal: int) -> str:
        """An expression for the handle of the current stream."""
        return "0"

    @abstractmethod
    def address(self, array: Array) -> int: ...

    def tensor(self, array: Array) -> Tensor:
        return Tensor(array.shape, array.dtype.name)

    def strided_tensor(self, array: Array) -> Tensor:
        """With the array's strides, if a kernel could follow them. Otherwise it is dense."""
        tensor, strides = self.tensor(array), self.strides(array)
        if self.is_plain(array) and not any(stride % array.itemsize for stride in strides):
            with contextlib.suppress(ValueError):
                steps = tuple(stride // array.itemsize for stride in strides)
                return Tensor(tensor.shape, tensor.dtype, steps)
        return tensor

    def has_layout(self, array: Array, tensor: Tensor) -> bool:
        """Whether a kernel for `tensor` can use the array's memory as it is."""
        return self.is_dense(array) if tensor.is_dense else self.strided_tensor(array) == tensor

    def strides(self, array: Array) -> tuple[int, ...]:
        """In bytes."""
        return tuple(array.strides)

    def ordinal(self, array: Array) -> int:
        return HOST

    def is_contiguous(self, array: Array) -> bool:
        return bool(array.flags.c_contiguous)

    def is_plain(self, array: Array) -> bool:
        """Whether the array's memory holds its values as a kernel would read them."""
        return True

    def is_dense(self, array: Array) -> bool:
        """Whether a kernel can use the array's memory as it is."""
        return self.is_contiguous(array) and self.is_plain(array)

    def is_writable(self, array: Array) -> bool:
        axes = zip(array.shape, self.strides(array), strict=True)
        is_broadcast = any(size > 1 and not stride for size, stride in axes)
        return not (all(array.shape) and is_broadcast)

    def needs_gradient(self, array: Array) -> bool:
        """Whether autograd is following the array just now."""
        return False

    def dense_copy(self, array: Array) -> Array:
        return array.copy(order="C")

    @abstractmethod
    def empty_like(self, array: Array) -> Array:
        """A dense, uninitialised array."""

    @abstractmethod
    def empty_bytes(self, nbytes: int, like: Array) -> Array:
        """An uninitialised array of bytes, on the device of `like`."""

    def strided_copy(self, array: Array, tensor: Tensor) -> Array:
        """The array's values in the layout of `tensor`, with one index along a broadcast axis."""
        stored = tensor.unbroadcast
        source = array[tuple(map(slice, stored.shape))]
        strides = tuple(stride * stored.itemsize for stride in stored.stride())
        copy = self.view(self.empty_bytes(stored.span_bytes, array), 0, source, strides)
        self.assign(copy, source)
        return copy

    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        """The array's values in NumPy. They may share its memory."""
        return np.asarray(array)

    def from_host(self, values: np.ndarray[Any, Any], like: Array) -> Array:
        """`values` as an array of this kind, on the device of `like`."""
        return values

    @abstractmethod
    def view(self, memory: Array, offset: int, like: Array, strides: tuple[int, ...]) -> Array:
        """An array with the shape and dtype of `like`, `offset` bytes into an array of bytes."""

    def assign(self, target: Array, source: Array) -> None:
        target[...] = source

    def keep(self, arrays: list[Array]) -> None:  # noqa: B027
        """Is given a call's own arrays, once the launches that use them are queued."""

    def is_capturing(self, ordinal: int) -> bool:
        """Whether the current stream's work goes into a CUDA graph."""
        return False

    def stream_owner(self, ordinal: int) -> object:
        """What keeps the handle of the current stream valid."""
        return None

    def on_device(self, ordinal: int, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, made to run with `ordinal` as the current device."""
        return function


def switching(
    ordinal: int, function: Callable[..., Any], current: Callable[[], int], context: Any
) -> Callable[..., Any]:
    def switched(*args: object) -> Any:
        if current() == ordinal:
            return function(*args)
        with context(ordinal):
            return function(*args)

    return switched

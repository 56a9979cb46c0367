"""The adapters of NumPy and CuPy, and the adapter for any array."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from autotune.backends.generated import Scope
from autotune.contract import Array, Tensor, numpy_dtype
from autotune.dispatch.adapter import HOST as HOST
from autotune.dispatch.adapter import ArrayAdapter as ArrayAdapter
from autotune.dispatch.adapter import switching
from autotune.dispatch.pytorch import TorchAdapter


class NumpyAdapter(ArrayAdapter):
    name = "NumPy array"
    contiguous_copy = "numpy.ascontiguousarray({})"
    types: ClassVar[set[type]] = set()
    inspection = """
        value# = arg#.ctypes.data
        layout# = arg#.shape, arg#.strides, arg#.dtype, arg#.flags.writeable, value# % ALIGNMENT"""

    def allocation(self, scope: Scope, tensor: Tensor, ordinal: int) -> str:
        empty, shape, dtype = map(scope.name, (np.empty, tensor.shape, numpy_dtype(tensor.dtype)))
        return f"new# = {empty}({shape}, {dtype}); address# = new#.ctypes.data"

    def address(self, array: Array) -> int:
        return int(array.ctypes.data)

    def is_plain(self, array: Array) -> bool:
        return bool(array.flags.aligned and array.dtype.isnative)

    def is_writable(self, array: Array) -> bool:
        return super().is_writable(array) and array.flags.writeable

    def dense_copy(self, array: Array) -> Array:
        return np.array(array, array.dtype.newbyteorder("="), order="C")

    def empty_like(self, array: Array) -> Array:
        return np.empty(array.shape, array.dtype.newbyteorder("="))

    def empty_bytes(self, nbytes: int, like: Array) -> Array:
        return np.empty(nbytes, np.uint8)

    def view(self, memory: Array, offset: int, like: Array, strides: tuple[int, ...]) -> Array:
        return np.ndarray(like.shape, like.dtype.newbyteorder("="), memory, offset, strides)


class CupyAdapter(ArrayAdapter):
    name = "CuPy array"
    contiguous_copy = "cupy.ascontiguousarray({})"
    types: ClassVar[set[type]] = set()
    other_gpus: ClassVar[list[int]] = []
    """The ordinals past the first."""
    # The usual array has a short key. `flags` costs ten times as much as `_c_contiguous`.
    inspection = """
        value#, kind# = arg#.data.ptr, arg#.dtype
        if value# % ALIGNMENT or not arg#._c_contiguous or other_gpus and arg#.data.device_id:
            layout# = arg#.shape, arg#.strides, arg#.data.device_id, value# % ALIGNMENT
        else:
            layout# = arg#.shape"""

    def __init__(self) -> None:
        import cupy

        self._cupy = cupy
        self._current_stream = cupy.cuda.get_current_stream
        self.must_keep = cupy.cuda.runtime.streamIsCapturing
        self.other_gpus[:] = range(1, cupy.cuda.runtime.getDeviceCount())

    def allocation(self, scope: Scope, tensor: Tensor, ordinal: int) -> str:
        # The two steps of `cupy.ndarray(shape, dtype)`, without its costly handling of subclasses.
        # They take a scalar type faster than a dtype, and no order faster than "C".
        kind = self._cupy.ndarray
        given = kind.__base__.__new__, kind, tensor.shape, numpy_dtype(tensor.dtype).type
        new, ndarray, shape, dtype = map(scope.name, given)
        return (
            f"new# = {new}({ndarray}); new#._init({shape}, {dtype}, None, None, None); "
            "address# = new#.data.ptr"
        )

    def stream(self, scope: Scope, ordinal: int) -> str:
        return f"{scope.name(self._current_stream)}({ordinal}).ptr"

    def address(self, array: Array) -> int:
        return int(array.data.ptr)

    def ordinal(self, array: Array) -> int:
        return int(array.data.device_id)

    def empty_like(self, array: Array) -> Array:
        return self._cupy.empty(array.shape, array.dtype)

    def empty_bytes(self, nbytes: int, like: Array) -> Array:
        return self._cupy.empty(nbytes, np.uint8)

    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        with array.device:
            return np.asarray(array.get(order="C"))

    def from_host(self, values: np.ndarray[Any, Any], like: Array) -> Array:
        with like.device:
            return self._cupy.asarray(values)

    def view(self, memory: Array, offset: int, like: Array, strides: tuple[int, ...]) -> Array:
        return self._cupy.ndarray(like.shape, like.dtype, memory.data + offset, strides)

    def keep(self, arrays: list[Array]) -> None:
        # CuPy's pool knows nothing of graphs, and would hand out memory that replays still use.
        stream = self._current_stream()
        if stream.ptr and stream.is_capturing():
            from autotune.backends.cuda.graphs import keep_with_graph

            keep_with_graph(stream.ptr, arrays)

    def is_capturing(self, ordinal: int) -> bool:
        stream = self._current_stream(ordinal)
        return bool(stream.ptr and stream.is_capturing())

    def stream_owner(self, ordinal: int) -> object:
        return self._current_stream(ordinal)

    def on_device(self, ordinal: int, function: Callable[..., Any]) -> Callable[..., Any]:
        cuda = self._cupy.cuda
        if not self.other_gpus:
            return function
        return switching(ordinal, function, cuda.runtime.getDevice, cuda.Device)


ADAPTERS: dict[tuple[str, str], type[ArrayAdapter]] = {
    ("cupy", "ndarray"): CupyAdapter,
    ("torch", "Tensor"): TorchAdapter,
    ("numpy", "ndarray"): NumpyAdapter,
}
"""By the module and the name of their arrays' class."""

_adapters: dict[type, ArrayAdapter] = {}


def find_adapter(array: object) -> ArrayAdapter | None:
    """It is found without importing any array library."""
    for base in type(array).__mro__:
        if base.__name__ in ("MaskedArray", "MaskedTensor"):  # No kernel would see the mask.
            return None
        if make := ADAPTERS.get((base.__module__, base.__name__)):
            return _adapters.get(base) or _adapters.setdefault(base, make())
    return None


def adapter_for(name: str, array: object) -> ArrayAdapter:
    """The adapter for the argument `name`, which must be an array."""
    if adapter := find_adapter(array):
        return adapter
    raise TypeError(
        f"{name} must be a CuPy array, a PyTorch tensor or a NumPy array, "
        f"not {type(array).__name__}"
    )


def device_name(ordinal: int) -> str:
    return "cpu" if ordinal == HOST else f"cuda:{ordinal}"

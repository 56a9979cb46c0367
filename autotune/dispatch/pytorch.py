"""All that dispatch knows of PyTorch, which it never imports first."""

import math
import sys
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from autotune import torch_internals
from autotune.backends.generated import Scope
from autotune.contract import Array, Tensor, numpy_dtype
from autotune.dispatch.adapter import HOST, ArrayAdapter, switching


def is_traced() -> bool:
    """Whether this call comes from a function that is under `torch.compile`."""
    if "torch._dynamo" not in sys.modules:
        return False
    # A frame that the compiler passes over still has the frames that it calls compiled.
    is_compiling = sys.modules["torch.compiler"].is_dynamo_compiling()
    return bool(is_compiling or torch_internals.get_eval_frame_callback())


def untraced(function: Callable[..., Any], /, *args: object, **keywords: object) -> Any:
    """Call `function` as it is written, since raw addresses do not survive the compiler.

    That costs a break in the compiler's graph.
    """
    return sys.modules["torch"].compiler.disable(function)(*args, **keywords)


class TorchAdapter(ArrayAdapter):
    name = "PyTorch tensor"
    contiguous_copy = "{}.contiguous()"
    types: ClassVar[set[type]] = set()
    # A device is slow to hash.
    inspection = """
        try:
            value#, strides = arg#.data_ptr(), arg#.is_contiguous() or arg#.stride()
        except RuntimeError as error:
            raise TypeError(f"a tensor must be strided and have storage: {error}") from None
        kind# = arg#.dtype
        layout# = (
            arg#.shape, strides, value# % ALIGNMENT,
            TorchAdapter.has_one_gpu and arg#.is_cuda or arg#.device,
            arg#.is_neg() or kind#.is_complex and arg#.is_conj(),
            arg#.requires_grad and TorchAdapter.is_grad_enabled()
            or DUAL and TorchAdapter.has_tangent(arg#),
        )""".replace("DUAL", f"TorchAdapter.forward_ad.{torch_internals.DUAL_LEVEL} >= 0")
    has_one_gpu: ClassVar[bool]
    is_grad_enabled: ClassVar[Callable[[], bool]]
    forward_ad: ClassVar[Any]

    def __init__(self) -> None:
        import torch

        self._torch = torch
        # Autograd must notice if a tensor that it saved for a backward pass has changed.
        self.note_writes = torch_internals.increment_version
        TorchAdapter.has_one_gpu = torch.cuda.is_initialized() and torch.cuda.device_count() == 1
        TorchAdapter.is_grad_enabled = torch.is_grad_enabled
        TorchAdapter.forward_ad = torch.autograd.forward_ad

    def allocation(self, scope: Scope, tensor: Tensor, ordinal: int) -> str:
        # Inductor's graphs allocate this way. `torch.empty` takes three times as long.
        empty = getattr(torch_internals, f"empty_strided_{'cpu' if ordinal == HOST else 'cuda'}")
        shape, dtype = tuple(map(int, tensor.shape)), getattr(self._torch, tensor.dtype)
        strides = tuple(math.prod(shape[axis + 1 :]) or 1 for axis in range(len(shape)))
        given = ", ".join(map(scope.name, (shape, strides, dtype)))
        return f"new# = {scope.name(empty)}({given}); address# = new#.data_ptr()"

    def stream(self, scope: Scope, ordinal: int) -> str:
        if ordinal == HOST:
            return super().stream(scope, ordinal)
        # The public function builds a Python object, at half the cost of a launch.
        return f"{scope.name(torch_internals.cuda_getCurrentRawStream)}({ordinal})"

    def address(self, array: Array) -> int:
        return int(array.data_ptr())

    def tensor(self, array: Array) -> Tensor:
        return Tensor(tuple(array.shape), str(array.dtype).removeprefix("torch."))

    def strides(self, array: Array) -> tuple[int, ...]:
        return tuple(stride * array.itemsize for stride in array.stride())

    def ordinal(self, array: Array) -> int:
        if not (array.is_cuda or array.is_cpu):
            raise TypeError(f"a tensor must be on cpu or cuda, not {array.device}")
        return int(array.get_device())

    def is_contiguous(self, array: Array) -> bool:
        return bool(array.is_contiguous())

    def is_plain(self, array: Array) -> bool:
        return not (array.is_neg() or array.is_conj())

    def needs_gradient(self, array: Array) -> bool:
        return (array.requires_grad and self._torch.is_grad_enabled()) or self.has_tangent(array)

    @classmethod
    def has_tangent(cls, array: Array) -> bool:
        return cls.forward_ad.unpack_dual(array).tangent is not None

    def dense_copy(self, array: Array) -> Array:
        return array.detach().clone(memory_format=self._torch.contiguous_format)

    def empty_like(self, array: Array) -> Array:
        return self._torch.empty(array.shape, dtype=array.dtype, device=array.device)

    def empty_bytes(self, nbytes: int, like: Array) -> Array:
        return self._torch.empty(nbytes, dtype=self._torch.uint8, device=like.device)

    # Both go through bytes, since PyTorch and NumPy do not share bfloat16 or the 8-bit floats.
    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        flat = self.dense_copy(array).cpu().view(-1).view(self._torch.uint8).numpy()
        return np.asarray(flat.view(numpy_dtype(self.tensor(array).dtype)).reshape(array.shape))

    def from_host(self, values: np.ndarray[Any, Any], like: Array) -> Array:
        flat = self._torch.from_numpy(values.reshape(-1).view(np.uint8))
        return flat.view(getattr(self._torch, values.dtype.name)).view(values.shape).to(like.device)

    def view(self, memory: Array, offset: int, like: Array, strides: tuple[int, ...]) -> Array:
        steps = [stride // like.itemsize for stride in strides]
        return memory.view(like.dtype).as_strided(like.shape, steps, offset // like.itemsize)

    def assign(self, target: Array, source: Array) -> None:
        with self._torch.inference_mode(target.is_inference()):
            target.data.copy_(source)

    def is_capturing(self, ordinal: int) -> bool:
        if ordinal == HOST:
            return False
        with self._torch.cuda.device(ordinal):
            return bool(self._torch.cuda.is_current_stream_capturing())

    def stream_owner(self, ordinal: int) -> object:
        return None if ordinal == HOST else self._torch.cuda.current_stream(ordinal)

    def on_device(self, ordinal: int, function: Callable[..., Any]) -> Callable[..., Any]:
        cuda = self._torch.cuda
        if ordinal == HOST or cuda.device_count() == 1:
            return function
        return switching(ordinal, function, cuda.current_device, cuda.device)

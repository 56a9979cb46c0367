"""Which tensors the kernels take, and in which layout and precision."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import Parameter

from autotune.torch_internals import (
    DUAL_LEVEL,
    FakeTensor,
    FunctionalTensor,
    are_functorch_transforms_active,
)

_FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)


def is_supported(x: Tensor, *others: Tensor | None) -> bool:
    """Whether `x` is an image, or a batch of them, that the kernels can take with `others`."""
    if not (_is_ordinary(x) and x.dim() in (3, 4) and x.dtype in _FLOATS) or _is_transformed():
        return False
    for other in others:
        if other is not None and not (_is_ordinary(other) and other.is_cuda == x.is_cuda):
            return False
    return True


def _is_ordinary(x: Tensor) -> bool:
    """Whether `x` is a tensor with memory to read. A subclass could stand for anything."""
    return (
        (type(x) is Tensor or type(x) is Parameter or _is_exported(x))
        and (x.is_cuda or x.is_cpu)
        and x.layout == torch.strided
        and not x.is_nested
        and x.numel() > 0
    )


def _is_exported(x: Tensor) -> bool:
    """Whether `x` is what `torch.export` traces with. ONNX has no names for the custom ops."""
    return type(x) in (FakeTensor, FunctionalTensor) and not torch.onnx.is_in_onnx_export()


def _is_transformed() -> bool:
    """Custom ops have no rules for `torch.func`, and would drop forward-mode tangents."""
    return bool(are_functorch_transforms_active() or getattr(forward_ad, DUAL_LEVEL) >= 0)


def autocast_dtype(x: Tensor) -> torch.dtype:
    """The dtype in which a convolution would read `x`."""
    device = "cuda" if x.is_cuda else "cpu"
    if torch.is_autocast_enabled(device) and x.is_floating_point() and x.dtype != torch.float64:
        return torch.get_autocast_dtype(device)
    return x.dtype


def nhwc(x: Tensor) -> Tensor:
    """A view with the channels last, for any number of spatial axes."""
    return x.permute(0, *range(2, x.dim()), 1)


def nchw(x: Tensor) -> Tensor:
    """Detached, since autograd forbids in-place changes to a view that a custom op returns."""
    return x.permute(0, -1, *range(1, x.dim() - 1)).detach()


def empty_result(like: Tensor, shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
    """A tensor with the strides of a kernel's result."""
    batch, channels, *size = shape
    return nchw(like.new_empty((batch, *size, channels), dtype=dtype))


def laid_out_like(y: Tensor, *sources: Tensor) -> Tensor:
    """As in PyTorch, a result is channels-last only if a source is: callers may `view` it."""
    for source in sources:
        if _is_channels_last(source):
            return y
    return y.clone(memory_format=torch.contiguous_format)


def with_gradient_in_its_layout(x: Tensor) -> Tensor:
    """The kernels' gradients are channels-last, and callers may `view` that of any other `x`."""
    if x.requires_grad and torch.is_grad_enabled() and not _is_channels_last(x):
        return x.flatten().view(x.shape)  # autograd undoes this with a contiguous copy
    return x


def _is_channels_last(x: Tensor) -> bool:
    """PyTorch's rule: from the channels outwards, each stride must span the axis before it."""
    if x.dim() != 4:
        return False
    (_, channels, height, width), (batch, channel, row, column) = x.shape, x.stride()
    return (
        0 < channel * channels <= column
        and column * width <= row
        and channel != row * height <= batch
    )

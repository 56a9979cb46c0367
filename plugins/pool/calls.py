"""From a call's arrays and options to its problem, for any number of spatial axes."""

from collections.abc import Sequence
from typing import Any

from autotune import Tensor, dispatcher, per_axis
from autotune.plugins.common.slices import out_pitch, pitch_of
from autotune.plugins.pool import ops
from autotune.plugins.pool.problems import AdaptiveAvgPool, AdaptiveMaxPool, AvgPool, MaxPool

_SLICES = "x", "out"


@dispatcher(ops.MAX[0], "x", differentiable="autotune.torch.max_pool2d", strided=_SLICES)
def max_pool(x: Tensor, rank: int, return_indices: bool, *window: Any, out: Any = None) -> MaxPool:
    return _max(_forward_input(x, rank, out), *window, return_indices=bool(return_indices))


@dispatcher(ops.MAX[1], "grad", "indices")
def max_pool_backward(grad: Tensor, indices: Tensor, rank: int, size: Any, *window: Any) -> MaxPool:
    return _max(_backward_input(grad, rank, size), *window)


@dispatcher(ops.AVERAGE[0], "x", differentiable="autotune.torch.avg_pool2d", strided=_SLICES)
def avg_pool(x: Tensor, rank: int, *window: Any, out: Any = None) -> AvgPool:
    return _average(_forward_input(x, rank, out), *window)


@dispatcher(ops.AVERAGE[1], "grad")
def avg_pool_backward(grad: Tensor, rank: int, size: Any, *window: Any) -> AvgPool:
    return _average(_backward_input(grad, rank, size), *window)


@dispatcher(
    ops.ADAPTIVE_AVERAGE[0],
    "x",
    differentiable="autotune.torch.adaptive_avg_pool2d",
    strided=_SLICES,
)
def adaptive_avg_pool(x: Tensor, rank: int, output_size: Any, out: Any = None) -> AdaptiveAvgPool:
    return AdaptiveAvgPool(**_forward_input(x, rank, out), output_size=_kept(output_size, x))


@dispatcher(ops.ADAPTIVE_AVERAGE[1], "grad")
def adaptive_avg_pool_backward(grad: Tensor, rank: int, size: Any) -> AdaptiveAvgPool:
    return AdaptiveAvgPool(**_backward_input(grad, rank, size), output_size=grad.shape[1:-1])


@dispatcher(
    ops.ADAPTIVE_MAX[0], "x", differentiable="autotune.torch.adaptive_max_pool2d", strided=_SLICES
)
def adaptive_max_pool(
    x: Tensor, rank: int, output_size: Any, indices: bool, out: Any = None
) -> AdaptiveMaxPool:
    fields = _forward_input(x, rank, out)
    return AdaptiveMaxPool(
        **fields, output_size=_kept(output_size, x), return_indices=bool(indices)
    )


@dispatcher(ops.ADAPTIVE_MAX[1], "grad", "indices")
def adaptive_max_pool_backward(
    grad: Tensor, indices: Tensor, rank: int, size: Any
) -> AdaptiveMaxPool:
    return AdaptiveMaxPool(**_backward_input(grad, rank, size), output_size=grad.shape[1:-1])


def _forward_input(x: Tensor, rank: int, out: Tensor | tuple[Tensor, ...] | None) -> dict[str, Any]:
    return _image(x, rank, "x") | {
        "x_pitch": pitch_of(x),
        "y_pitch": out_pitch(out, x.shape[-1], x.dtype),
    }


def _image(x: Tensor, rank: int, name: str) -> dict[str, Any]:
    if len(x.shape) != rank + 2:
        axes = ", ".join(("length",) if rank == 1 else ("depth", "height", "width")[-rank:])
        raise ValueError(f"{name} must have shape (batch, {axes}, channels), not {x.shape}")
    size = per_axis(f"{name}'s spatial size", x.shape[1:-1], rank)
    return {"batch": x.shape[0], "size": size, "channels": x.shape[-1], "dtype": x.dtype}


def _backward_input(grad: Tensor, rank: int, input_size: Any) -> dict[str, Any]:
    return _image(grad, rank, "grad") | {"size": per_axis("input_size", input_size, rank)}


def _kept(output_size: Any, x: Tensor) -> Any:
    """As in PyTorch, None keeps an axis's size."""
    if not isinstance(output_size, Sequence) or len(output_size) != len(x.shape) - 2:
        return output_size
    pairs = zip(output_size, x.shape[1:-1], strict=True)
    return tuple(size if wanted is None else wanted for wanted, size in pairs)


def _window(kernel_size: Any, stride: Any, padding: Any, ceil_mode: bool) -> dict[str, Any]:
    return {
        "kernel_size": kernel_size,
        "stride": () if stride is None else stride,
        "padding": padding,
        "ceil_mode": bool(ceil_mode),
    }


def _max(fields: dict[str, Any], dilation: Any, *window: Any, **rest: Any) -> MaxPool:
    return MaxPool(**fields, **_window(*window), dilation=dilation, **rest)


def _average(fields: dict[str, Any], count_pad: bool, divisor: int | None, *window: Any) -> AvgPool:
    return AvgPool(
        **fields, **_window(*window), count_include_pad=bool(count_pad), divisor_override=divisor
    )

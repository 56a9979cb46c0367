"""Convolution as custom ops.

The three passes are bilinear, so the gradients of each are the other two.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from autotune.plugins import conv
from autotune.plugins.common.torch.precision import conv_allows_tf32
from autotune.torch.ops.library import Gradients, define, differentiate
from autotune.torch.ops.tensors import empty_result, nchw, nhwc

Sizes = Sequence[int]

_WINDOW = "SymInt[] stride, SymInt[] padding, SymInt[] dilation, SymInt groups"
_FORWARD = f"Tensor x, Tensor weight, Tensor? bias, {_WINDOW}"
_DATA = f"Tensor grad, Tensor weight, SymInt[] input_size, {_WINDOW}"
_WEIGHT = f"Tensor x, Tensor grad, SymInt[] kernel_size, {_WINDOW}"


def _forward(x: Tensor, weight: Tensor, bias: Tensor | None, *window: Any) -> Tensor:
    groups = window[-1]
    if groups > 0 and x.shape[1] != weight.shape[1] * groups:
        raise ValueError(  # The family's own advice is about channels-last arrays.
            f"input has {x.shape[1]} channels, but weight of shape {tuple(weight.shape)} "
            f"with groups={groups} takes {weight.shape[1] * groups}"
        )
    return _call(conv.conv2d, x, weight, bias, *window)


def _call(function: Callable[..., Tensor], first: Tensor, second: Tensor, *options: Any) -> Tensor:
    allow_tf32 = first.is_cuda and first.dtype == torch.float32 and conv_allows_tf32()
    return nchw(function(nhwc(first), nhwc(second), *options, allow_tf32=allow_tf32))


def _forward_fake(x: Tensor, weight: Tensor, bias: Tensor | None, *window: Any) -> Tensor:
    return empty_result(x, torch.conv2d(x, weight, bias, *window).shape)


def _data_fake(grad: Tensor, weight: Tensor, size: Sizes, *window: Any) -> Tensor:
    return empty_result(grad, (grad.shape[0], weight.shape[1] * window[-1], *size))


def _weight_fake(x: Tensor, grad: Tensor, size: Sizes, *window: Any) -> Tensor:
    return empty_result(x, (grad.shape[1], x.shape[1] // window[-1], *size))


def _flops(output: Sizes, weight: Sizes) -> int:
    """Each output takes a multiplication and an addition for each weight of its filter."""
    return 2 * math.prod(output) * math.prod(weight[1:])


def _forward_flops(x: Sizes, weight: Sizes, *options: Any, out_shape: Sizes, **_: Any) -> int:
    return _flops(out_shape, weight)


def _data_flops(grad: Sizes, weight: Sizes, *options: Any, **_: Any) -> int:
    return _flops(grad, weight)


def _weight_flops(x: Sizes, grad: Sizes, *options: Any, out_shape: Sizes, **_: Any) -> int:
    return _flops(grad, out_shape)


def _define(name: str, parameters: str, kernel: Any, fake: Any, flops: Any) -> Any:
    op = define(name, parameters, kernel, fake)
    register_flop_formula(op.overloadpacket)(flops)
    return op


_data, _weight = (
    partial(_call, x) for x in (conv.conv2d_backward_data, conv.conv2d_backward_weight)
)
forward = _define("conv2d", _FORWARD, _forward, _forward_fake, _forward_flops)
backward_data = _define("conv2d_backward_data", _DATA, _data, _data_fake, _data_flops)
backward_weight = _define("conv2d_backward_weight", _WEIGHT, _weight, _weight_fake, _weight_flops)


def _save_factors(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.window = inputs[3:]


def _forward_gradients(ctx: Any, grad: Tensor) -> Gradients:
    (x, weight), needs, window = ctx.saved_tensors, ctx.needs_input_grad, ctx.window
    # One copy serves both passes. Batched gradients take no `memory_format`.
    grad = nhwc(grad).contiguous().permute(0, 3, 1, 2)
    return (
        backward_data(grad, weight, x.shape[2:], *window) if needs[0] else None,
        backward_weight(x, grad, weight.shape[2:], *window) if needs[1] else None,
        grad.sum((0, 2, 3)) if needs[2] else None,
    )


def _data_gradients(ctx: Any, x: Tensor) -> Gradients:
    (grad, weight), needs, window = ctx.saved_tensors, ctx.needs_input_grad, ctx.window
    return (
        forward(x, weight, None, *window) if needs[0] else None,
        backward_weight(x, grad, weight.shape[2:], *window) if needs[1] else None,
    )


def _weight_gradients(ctx: Any, weight: Tensor) -> Gradients:
    (x, grad), needs, window = ctx.saved_tensors, ctx.needs_input_grad, ctx.window
    return (
        backward_data(grad, weight, x.shape[2:], *window) if needs[0] else None,
        forward(x, weight, None, *window) if needs[1] else None,
    )


differentiate(forward, _forward_gradients, _save_factors)
differentiate(backward_data, _data_gradients, _save_factors)
differentiate(backward_weight, _weight_gradients, _save_factors)

"""Convolution as custom ops: NCHW indexing over channels-last results.

The three passes are bilinear, so the gradients of each are the other two.
"""

from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op
from torch.nn import functional

from autotune.plugins import conv
from autotune.torch.tensors import allows_tf32, empty_result, nchw, nhwc


@custom_op("autotune::conv2d", mutates_args=())
def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
) -> Tensor:
    try:
        return _fused(x, weight, bias, None, None, stride, padding, dilation, groups)
    except ValueError:
        if groups < 1 or x.shape[1] == weight.shape[1] * groups:
            raise
        raise ValueError(  # the family's own advice is about channels-last arrays
            f"input has {x.shape[1]} channels, but weight of shape {tuple(weight.shape)} "
            f"with groups={groups} takes {weight.shape[1] * groups}"
        ) from None


@custom_op("autotune::conv2d_backward_data", mutates_args=())
def conv2d_backward_data(
    grad: Tensor,
    weight: Tensor,
    input_size: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
) -> Tensor:
    arguments = nhwc(grad), nhwc(weight), input_size, stride, padding, dilation, groups
    return nchw(conv.conv2d_backward_data(*arguments, allow_tf32=allows_tf32(grad)))


@custom_op("autotune::conv2d_backward_weight", mutates_args=())
def conv2d_backward_weight(
    x: Tensor,
    grad: Tensor,
    kernel_size: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
) -> Tensor:
    arguments = nhwc(x), nhwc(grad), kernel_size, stride, padding, dilation, groups
    return nchw(conv.conv2d_backward_weight(*arguments, allow_tf32=allows_tf32(x)))


def _fused(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: str | None,
    *window: Any,
) -> Tensor:
    y = conv.conv2d(
        nhwc(x),
        nhwc(weight),
        bias,
        *window,
        residual=None if residual is None else nhwc(residual),
        activation=activation,
        allow_tf32=allows_tf32(x),
    )
    return nchw(y)


@conv2d.register_fake
def _conv2d_fake(x: Tensor, weight: Tensor, bias: Tensor | None, *window: Any) -> Tensor:
    return empty_result(x, functional.conv2d(x, weight, bias, *window).shape)


@conv2d_backward_data.register_fake
def _data_fake(grad: Tensor, weight: Tensor, size: list[int], *window: Any) -> Tensor:
    return empty_result(grad, (grad.shape[0], weight.shape[1] * window[-1], *size))


@conv2d_backward_weight.register_fake
def _weight_fake(x: Tensor, grad: Tensor, size: list[int], *window: Any) -> Tensor:
    return empty_result(x, (grad.shape[1], x.shape[1] // window[-1], *size))


def _fused_fake(x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Tensor:
    return empty_result(x, functional.conv2d(x, weight, bias, *rest[2:]).shape)


def _save_factors(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.window = inputs[3:]


def _conv2d_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (x, weight), needs, window = ctx.saved_tensors, ctx.needs_input_grad, ctx.window
    # Once, for both passes. Batched gradients take no `memory_format`.
    grad = nhwc(grad).contiguous().permute(0, 3, 1, 2)
    return (
        conv2d_backward_data(grad, weight, x.shape[2:], *window) if needs[0] else None,
        conv2d_backward_weight(x, grad, weight.shape[2:], *window) if needs[1] else None,
        grad.sum((0, 2, 3)) if needs[2] else None,
        *[None] * len(window),
    )


def _data_gradients(ctx: Any, x: Tensor) -> tuple[Tensor | None, ...]:
    (grad, weight), needs, window = ctx.saved_tensors, ctx.needs_input_grad, ctx.window
    return (
        conv2d(x, weight, None, *window) if needs[0] else None,
        conv2d_backward_weight(x, grad, weight.shape[2:], *window) if needs[1] else None,
        *[None] * (1 + len(window)),
    )


def _weight_gradients(ctx: Any, weight: Tensor) -> tuple[Tensor | None, ...]:
    (x, grad), needs, window = ctx.saved_tensors, ctx.needs_input_grad, ctx.window
    return (
        conv2d_backward_data(grad, weight, x.shape[2:], *window) if needs[0] else None,
        conv2d(x, weight, None, *window) if needs[1] else None,
        *[None] * (1 + len(window)),
    )


conv2d.register_autograd(_conv2d_gradients, setup_context=_save_factors)
conv2d_backward_data.register_autograd(_data_gradients, setup_context=_save_factors)
conv2d_backward_weight.register_autograd(_weight_gradients, setup_context=_save_factors)

# Only inference calls this one, so it goes without the host time of `custom_op`'s autograd layer.
torch.library.define(
    "autotune::fused_conv2d",
    "(Tensor x, Tensor weight, Tensor? bias, Tensor? residual, str? activation,"
    " int[2] stride, int[2] padding, int[2] dilation, int groups) -> Tensor",
)
torch.library.impl("autotune::fused_conv2d", ("cpu", "cuda"), _fused)
torch.library.register_fake("autotune::fused_conv2d", _fused_fake)
fused_conv2d = torch.ops.autotune.fused_conv2d.default

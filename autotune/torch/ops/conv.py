"""Convolution as custom ops. Each table holds an op for every number of spatial axes.

The three passes are bilinear, so the gradients of each are the other two.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from autotune.plugins import conv
from autotune.torch.ops.library import RANKS, Gradients, define, differentiate
from autotune.torch.ops.tensors import allows_tf32, empty_result, nchw, nhwc

Sizes = Sequence[int]

_WINDOW = "SymInt[] stride, SymInt[] padding, SymInt[] dilation, SymInt groups"
_FORWARD = f"Tensor x, Tensor weight, Tensor? bias, {_WINDOW}"
_DATA = f"Tensor grad, Tensor weight, SymInt[] input_size, {_WINDOW}"
_WEIGHT = f"Tensor x, Tensor grad, SymInt[] kernel_size, {_WINDOW}"
_FUSED = (
    f"Tensor x, Tensor weight, Tensor? bias, Tensor? residual, str? activation, {_WINDOW}, "
    "SymInt[]? output_padding=None, float? negative_slope=None, float eps=0, "
    "Tensor? mean=None, Tensor? var=None, Tensor? scale=None, Tensor? shift=None"
)


def _fused(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: str | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
    output_padding: Sizes | None = None,
    negative_slope: float | None = None,
    eps: float = 0,
    mean: Tensor | None = None,
    var: Tensor | None = None,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
) -> Tensor:
    """`activation(norm(conv + bias) + residual)`. An `output_padding` makes it transposed."""
    options: dict[str, Any] = {"dilation": dilation, "groups": groups, "activation": activation}
    name = f"conv{x.dim() - 2}d"
    if output_padding is not None:
        name, options["output_padding"] = f"conv_transpose{x.dim() - 2}d", output_padding
    if mean is not None:
        options["batch_norm"] = mean, var, scale, shift, eps
    if residual is not None:
        options["residual"] = nhwc(residual)
    if negative_slope is not None:
        options["negative_slope"] = negative_slope
    operands = nhwc(x), nhwc(weight), bias, stride, padding
    return nchw(getattr(conv, name)(*operands, **options, allow_tf32=allows_tf32(x)))


def _forward(x: Tensor, weight: Tensor, bias: Tensor | None, *window: Any) -> Tensor:
    groups = window[-1]
    if groups > 0 and x.shape[1] != weight.shape[1] * groups:
        raise ValueError(  # The family's own advice is about channels-last arrays.
            f"input has {x.shape[1]} channels, but weight of shape {tuple(weight.shape)} "
            f"with groups={groups} takes {weight.shape[1] * groups}"
        )
    return _fused(x, weight, bias, None, None, *window)


def _backward_data(grad: Tensor, weight: Tensor, *options: Any) -> Tensor:
    function = getattr(conv, f"conv{grad.dim() - 2}d_backward_data")
    return nchw(function(nhwc(grad), nhwc(weight), *options, allow_tf32=allows_tf32(grad)))


def _backward_weight(x: Tensor, grad: Tensor, *options: Any) -> Tensor:
    function = getattr(conv, f"conv{x.dim() - 2}d_backward_weight")
    return nchw(function(nhwc(x), nhwc(grad), *options, allow_tf32=allows_tf32(x)))


def _fused_fake(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    _, _, stride, padding, dilation, groups, *rest = options
    output_padding = rest[0] if rest else None
    transposition = output_padding is not None, output_padding or [0] * len(stride)
    y = torch.convolution(x, weight, bias, stride, padding, dilation, *transposition, groups)
    return empty_result(x, y.shape)


def _forward_fake(x: Tensor, weight: Tensor, bias: Tensor | None, *window: Any) -> Tensor:
    return _fused_fake(x, weight, bias, None, None, *window)


def _data_fake(grad: Tensor, weight: Tensor, size: Sizes, *window: Any) -> Tensor:
    return empty_result(grad, (grad.shape[0], weight.shape[1] * window[-1], *size))


def _weight_fake(x: Tensor, grad: Tensor, size: Sizes, *window: Any) -> Tensor:
    return empty_result(x, (grad.shape[1], x.shape[1] // window[-1], *size))


def _each_rank(name: str, parameters: str, kernel: Any, fake: Any, flops: Any) -> dict[int, Any]:
    ops = {rank: define(name.format(rank), parameters, kernel, fake) for rank in RANKS}
    register_flop_formula([op.overloadpacket for op in ops.values()])(flops)
    return ops


def _flops(output: Sizes, weight: Sizes) -> int:
    """Each output takes a multiplication and an addition for each weight of its filter."""
    return 2 * math.prod(output) * math.prod(weight[1:])


def _forward_flops(x: Sizes, weight: Sizes, *options: Any, out_shape: Sizes, **_: Any) -> int:
    is_transposed = len(options) > 7 and options[7] is not None
    return _flops(x if is_transposed else out_shape, weight)


def _data_flops(grad: Sizes, weight: Sizes, *options: Any, **_: Any) -> int:
    return _flops(grad, weight)


def _weight_flops(x: Sizes, grad: Sizes, *options: Any, out_shape: Sizes, **_: Any) -> int:
    return _flops(grad, out_shape)


# Only the fused op has no gradient, and so it goes without the host time of an autograd layer.
fused = _each_rank("fused_conv{}d", _FUSED, _fused, _fused_fake, _forward_flops)
forward = _each_rank("conv{}d", _FORWARD, _forward, _forward_fake, _forward_flops)
backward_data = _each_rank("conv{}d_backward_data", _DATA, _backward_data, _data_fake, _data_flops)
backward_weight = _each_rank(
    "conv{}d_backward_weight", _WEIGHT, _backward_weight, _weight_fake, _weight_flops
)


def _save_factors(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.window = inputs[3:]


def _forward_gradients(ctx: Any, grad: Tensor) -> Gradients:
    (x, weight), needs, window = ctx.saved_tensors, ctx.needs_input_grad, ctx.window
    # One copy serves both passes. Batched gradients take no `memory_format`.
    grad = nhwc(grad).contiguous().permute(0, 3, 1, 2)
    return (
        backward_data[2](grad, weight, x.shape[2:], *window) if needs[0] else None,
        backward_weight[2](x, grad, weight.shape[2:], *window) if needs[1] else None,
        grad.sum((0, 2, 3)) if needs[2] else None,
    )


def _data_gradients(ctx: Any, x: Tensor) -> Gradients:
    (grad, weight), needs, window = ctx.saved_tensors, ctx.needs_input_grad, ctx.window
    return (
        forward[2](x, weight, None, *window) if needs[0] else None,
        backward_weight[2](x, grad, weight.shape[2:], *window) if needs[1] else None,
    )


def _weight_gradients(ctx: Any, weight: Tensor) -> Gradients:
    (x, grad), needs, window = ctx.saved_tensors, ctx.needs_input_grad, ctx.window
    return (
        backward_data[2](grad, weight, x.shape[2:], *window) if needs[0] else None,
        forward[2](x, weight, None, *window) if needs[1] else None,
    )


# Autograd meets only the 2-D ops. The others enter graphs that are already differentiated.
differentiate(forward[2], _forward_gradients, _save_factors)
differentiate(backward_data[2], _data_gradients, _save_factors)
differentiate(backward_weight[2], _weight_gradients, _save_factors)

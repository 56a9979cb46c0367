"""Pooling as custom ops.

A max pool also returns its int32 indices, or an empty tensor unless `with_indices`.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from autotune.plugins import pool
from autotune.torch.ops.library import Gradients, define, differentiate
from autotune.torch.ops.tensors import empty_result, nchw, nhwc

_WINDOW = "SymInt[] kernel_size, SymInt[] stride, SymInt[] padding"
_MAX_WINDOW = f"{_WINDOW}, SymInt[] dilation, bool ceil_mode"
_AVERAGE_WINDOW = f"{_WINDOW}, bool ceil_mode, bool count_include_pad, SymInt? divisor_override"
_ADAPTIVE_WINDOW = "SymInt[] output_size"


def _max_pool(name: str, window: str) -> Any:
    def kernel(x: Tensor, with_indices: bool, *window: Any) -> tuple[Tensor, Tensor]:
        result = getattr(pool, name)(nhwc(x), *window, with_indices)
        if with_indices:
            return nchw(result[0]), nchw(result[1])
        return nchw(result), x.new_empty(0, dtype=torch.int32)

    def fake(x: Tensor, with_indices: bool, *window: Any) -> tuple[Tensor, Tensor]:
        y = empty_result(x, getattr(functional, name)(x, *window).shape)
        if with_indices:
            return y, empty_result(x, y.shape, torch.int32)
        return y, x.new_empty(0, dtype=torch.int32)

    return define(name, f"Tensor x, bool with_indices, {window}", kernel, fake, "(Tensor, Tensor)")


def _average_pool(name: str, window: str) -> Any:
    def kernel(x: Tensor, *window: Any) -> Tensor:
        return nchw(getattr(pool, name)(nhwc(x), *window))

    def fake(x: Tensor, *window: Any) -> Tensor:
        return empty_result(x, getattr(functional, name)(x, *window).shape)

    return define(name, f"Tensor x, {window}", kernel, fake)


max_pool = _max_pool("max_pool2d", _MAX_WINDOW)
avg_pool = _average_pool("avg_pool2d", _AVERAGE_WINDOW)
adaptive_max_pool = _max_pool("adaptive_max_pool2d", _ADAPTIVE_WINDOW)
adaptive_avg_pool = _average_pool("adaptive_avg_pool2d", _ADAPTIVE_WINDOW)


def _backward(forward: Any, tensors: list[str], window: str) -> Any:
    """The op that takes `tensors`, the size of the pool's input, and the pool's own window."""
    name, count = f"{forward.overloadpacket.__name__}_backward", len(tensors)

    def kernel(*args: Any) -> Tensor:
        # An adaptive pool's gradient finds the output size in `grad`.
        options = args[count : count + 1] if window == _ADAPTIVE_WINDOW else args[count:]
        return nchw(getattr(pool, name)(*map(nhwc, args[:count]), *options))

    def fake(*args: Any) -> Tensor:
        return empty_result(args[0], (*args[0].shape[:2], *args[count]))

    parameters = [*(f"Tensor {tensor}" for tensor in tensors), "SymInt[] input_size", window]
    return define(name, ", ".join(parameters), kernel, fake)


def _differentiate_max(forward: Any, window: str) -> None:
    backward = _backward(forward, ["grad", "indices"], window)

    def save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        ctx.save_for_backward(output[1])
        ctx.size, ctx.window = inputs[0].shape[2:], inputs[2:]

    def scatter(ctx: Any, grad: Tensor) -> Gradients:
        return (backward(grad, *ctx.saved_tensors, ctx.size, *ctx.window),)

    def gather(ctx: Any, x: Tensor) -> Gradients:
        (indices,) = ctx.saved_tensors
        return (x.flatten(2).gather(2, indices.flatten(2).long()).reshape(indices.shape),)

    differentiate(forward, scatter, save)
    differentiate(backward, gather, lambda ctx, inputs, output: ctx.save_for_backward(inputs[1]))


def _differentiate_average(forward: Any, window: str) -> None:
    """Both passes are linear, and each is the other's gradient."""
    backward = _backward(forward, ["grad"], window)

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.size, ctx.options = inputs[0].shape[2:], inputs[1:]

    differentiate(forward, lambda ctx, grad: (backward(grad, ctx.size, *ctx.options),), save)
    differentiate(backward, lambda ctx, x: (forward(x, *ctx.options[1:]),), save)


_differentiate_max(max_pool, _MAX_WINDOW)
_differentiate_max(adaptive_max_pool, _ADAPTIVE_WINDOW)
_differentiate_average(avg_pool, _AVERAGE_WINDOW)
_differentiate_average(adaptive_avg_pool, _ADAPTIVE_WINDOW)

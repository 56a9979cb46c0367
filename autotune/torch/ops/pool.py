"""Pooling as custom ops. Each table holds an op for every number of spatial axes.

A max pool also returns its int32 indices, or an empty tensor unless `with_indices`.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from autotune.plugins import pool
from autotune.torch.ops.library import RANKS, Gradients, define, differentiate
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


max_pool = {rank: _max_pool(f"max_pool{rank}d", _MAX_WINDOW) for rank in RANKS}
avg_pool = {rank: _average_pool(f"avg_pool{rank}d", _AVERAGE_WINDOW) for rank in RANKS}
adaptive_max_pool = {r: _max_pool(f"adaptive_max_pool{r}d", _ADAPTIVE_WINDOW) for r in RANKS}
adaptive_avg_pool = {r: _average_pool(f"adaptive_avg_pool{r}d", _ADAPTIVE_WINDOW) for r in RANKS}


def _backward(name: str, tensors: list[str], window: str) -> Any:
    """The op that takes `tensors`, the size of the pool's input, and the pool's own window."""
    count = len(tensors)

    def kernel(*args: Any) -> Tensor:
        # An adaptive pool's gradient finds the output size in `grad`.
        options = args[count : count + 1] if window == _ADAPTIVE_WINDOW else args[count:]
        return nchw(getattr(pool, name)(*map(nhwc, args[:count]), *options))

    def fake(*args: Any) -> Tensor:
        return empty_result(args[0], (*args[0].shape[:2], *args[count]))

    parameters = [*(f"Tensor {tensor}" for tensor in tensors), "SymInt[] input_size", window]
    return define(name, ", ".join(parameters), kernel, fake)


def _differentiate_max(forward: Any, window: str) -> Any:
    """Returns the backward op."""
    backward = _backward(f"{forward._opname}_backward", ["grad", "indices"], window)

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
    return backward


def _differentiate_average(forward: Any, window: str) -> None:
    """Both passes are linear, and each is the other's gradient."""
    backward = _backward(f"{forward._opname}_backward", ["grad"], window)

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.size, ctx.options = inputs[0].shape[2:], inputs[1:]

    differentiate(forward, lambda ctx, grad: (backward(grad, ctx.size, *ctx.options),), save)
    differentiate(backward, lambda ctx, x: (forward(x, *ctx.options[1:]),), save)


# Autograd meets only the 2-D ops. The others enter graphs that are already differentiated.
max_pool2d_backward = _differentiate_max(max_pool[2], _MAX_WINDOW)
_differentiate_max(adaptive_max_pool[2], _ADAPTIVE_WINDOW)
_differentiate_average(avg_pool[2], _AVERAGE_WINDOW)
_differentiate_average(adaptive_avg_pool[2], _ADAPTIVE_WINDOW)

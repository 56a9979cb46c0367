"""Pooling as custom ops: NCHW indexing over channels-last results.

A max pool also returns its int32 indices, or an empty tensor unless `with_indices`.
"""

from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op
from torch.nn import functional

from autotune.plugins import pool
from autotune.torch.tensors import empty_result, nchw, nhwc


@custom_op("autotune::max_pool2d", mutates_args=())
def max_pool2d(
    x: Tensor,
    with_indices: bool,
    kernel_size: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
) -> tuple[Tensor, Tensor]:
    window = kernel_size, stride, padding, dilation, ceil_mode
    return _maxima(pool.max_pool2d(nhwc(x), *window, with_indices))


@custom_op("autotune::max_pool2d_backward", mutates_args=())
def max_pool2d_backward(
    grad: Tensor,
    indices: Tensor,
    input_size: list[int],
    kernel_size: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
) -> Tensor:
    window = kernel_size, stride, padding, dilation, ceil_mode
    return nchw(pool.max_pool2d_backward(nhwc(grad), nhwc(indices), input_size, *window))


@custom_op("autotune::adaptive_max_pool2d", mutates_args=())
def adaptive_max_pool2d(x: Tensor, with_indices: bool, size: list[int]) -> tuple[Tensor, Tensor]:
    return _maxima(pool.adaptive_max_pool2d(nhwc(x), size, with_indices))


@custom_op("autotune::adaptive_max_pool2d_backward", mutates_args=())
def adaptive_max_pool2d_backward(
    grad: Tensor, indices: Tensor, input_size: list[int], size: list[int]
) -> Tensor:
    return nchw(pool.adaptive_max_pool2d_backward(nhwc(grad), nhwc(indices), input_size))


@custom_op("autotune::avg_pool2d", mutates_args=())
def avg_pool2d(
    x: Tensor,
    kernel_size: list[int],
    stride: list[int],
    padding: list[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Tensor:
    window = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    return nchw(pool.avg_pool2d(nhwc(x), *window))


@custom_op("autotune::avg_pool2d_backward", mutates_args=())
def avg_pool2d_backward(
    grad: Tensor,
    input_size: list[int],
    kernel_size: list[int],
    stride: list[int],
    padding: list[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Tensor:
    window = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    return nchw(pool.avg_pool2d_backward(nhwc(grad), input_size, *window))


@custom_op("autotune::adaptive_avg_pool2d", mutates_args=())
def adaptive_avg_pool2d(x: Tensor, size: list[int]) -> Tensor:
    return nchw(pool.adaptive_avg_pool2d(nhwc(x), size))


@custom_op("autotune::adaptive_avg_pool2d_backward", mutates_args=())
def adaptive_avg_pool2d_backward(grad: Tensor, input_size: list[int], size: list[int]) -> Tensor:
    return nchw(pool.adaptive_avg_pool2d_backward(nhwc(grad), input_size))


def _maxima(result: Tensor | tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    if isinstance(result, Tensor):
        return nchw(result), result.new_empty(0, dtype=torch.int32)
    return nchw(result[0]), nchw(result[1])


def _register_max(forward: Any, backward: Any, builtin: Any) -> None:
    """`builtin` is PyTorch's own function, which knows the result's shape."""

    @forward.register_fake  # type: ignore[untyped-decorator]
    def _(x: Tensor, with_indices: bool, *window: Any) -> tuple[Tensor, Tensor]:
        y = empty_result(x, builtin(x, *window).shape)
        if with_indices:
            return y, empty_result(x, y.shape, torch.int32)
        return y, x.new_empty(0, dtype=torch.int32)

    def save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        ctx.save_for_backward(output[1])
        ctx.size, ctx.window = inputs[0].shape[2:], inputs[2:]

    def scatter(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        grad_x = backward(grad, *ctx.saved_tensors, ctx.size, *ctx.window)
        return grad_x, None, *[None] * len(ctx.window)

    def save_indices(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[1])
        ctx.others = len(inputs) - 1

    def gather(ctx: Any, x: Tensor) -> tuple[Tensor | None, ...]:
        (indices,) = ctx.saved_tensors
        picked = x.flatten(2).gather(2, indices.flatten(2).long())
        return picked.reshape(indices.shape), *[None] * ctx.others

    backward.register_fake(lambda grad, _, size, *window: _input_like(grad, size))
    forward.register_autograd(scatter, setup_context=save)
    backward.register_autograd(gather, setup_context=save_indices)


def _register_average(forward: Any, backward: Any, builtin: Any) -> None:
    """Both passes are linear, and each is the other's gradient."""

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.size, ctx.options = inputs[0].shape[2:], inputs[1:]

    def spread(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return backward(grad, ctx.size, *ctx.options), *[None] * len(ctx.options)

    def average(ctx: Any, x: Tensor) -> tuple[Tensor | None, ...]:
        return forward(x, *ctx.options[1:]), *[None] * len(ctx.options)

    forward.register_fake(lambda x, *window: empty_result(x, builtin(x, *window).shape))
    backward.register_fake(lambda grad, size, *window: _input_like(grad, size))
    forward.register_autograd(spread, setup_context=save)
    backward.register_autograd(average, setup_context=save)


def _input_like(grad: Tensor, size: list[int]) -> Tensor:
    return empty_result(grad, (*grad.shape[:2], *size))


_register_max(max_pool2d, max_pool2d_backward, functional.max_pool2d)
_register_max(adaptive_max_pool2d, adaptive_max_pool2d_backward, functional.adaptive_max_pool2d)
_register_average(avg_pool2d, avg_pool2d_backward, functional.avg_pool2d)
_register_average(adaptive_avg_pool2d, adaptive_avg_pool2d_backward, functional.adaptive_avg_pool2d)

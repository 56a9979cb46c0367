"""Batch norm in training, as two custom ops for graphs that are already differentiated.

They change no argument, so checkpointing may run one again. The graph keeps the running statistics.
"""

from typing import Any

import torch
from torch import Tensor

from autotune.plugins import norm
from autotune.plugins.norm.problems import Norm
from autotune.torch.ops.library import define
from autotune.torch.ops.tensors import empty_result, nchw, nhwc

_EPILOGUE = "Tensor? residual, str? activation, float negative_slope"
_FORWARD = f"Tensor x, Tensor? weight, Tensor? bias, float eps, {_EPILOGUE}, bool return_mask"
_BACKWARD = (
    "Tensor grad, Tensor? second_grad, Tensor x, Tensor mean, Tensor invstd, Tensor? weight, "
    f"Tensor? bias, Tensor? mask, {_EPILOGUE}, bool return_grad_residual"
)


def _forward(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    residual: Tensor | None,
    activation: str | None,
    negative_slope: float,
    return_mask: bool,
) -> list[Tensor]:
    """The result, the mean and the inverse deviation, and then the mask if it is asked for."""
    y, mean, invstd, *mask = norm.batch_norm(
        *(nhwc(x), None, None, weight, bias),
        training=True,
        eps=eps,
        residual=_optional_nhwc(residual),
        activation=activation,
        negative_slope=negative_slope,
        return_statistics=True,
        return_mask=return_mask,
    )
    return [nchw(y), mean, invstd, *map(nchw, mask)]


def _backward(
    grad: Tensor,
    second_grad: Tensor | None,
    x: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mask: Tensor | None,
    residual: Tensor | None,
    activation: str | None,
    negative_slope: float,
    return_grad_residual: bool,
) -> list[Tensor]:
    """The gradients of `x`, the weight and the bias, and then the residual's if it is asked for."""
    grad_x, grad_weight, grad_bias, *grad_residual = norm.batch_norm_backward(
        *(nhwc(grad), nhwc(x), mean, invstd, weight, bias),
        training=True,
        residual=_optional_nhwc(residual),
        activation=activation,
        negative_slope=negative_slope,
        mask=_optional_nhwc(mask),
        second_grad=_optional_nhwc(second_grad),
        return_grad_residual=return_grad_residual,
    )
    return [nchw(grad_x), grad_weight, grad_bias, *map(nchw, grad_residual)]


def _optional_nhwc(x: Tensor | None) -> Tensor | None:
    return None if x is None else nhwc(x)


def _forward_fake(x: Tensor, *options: Any) -> list[Tensor]:
    results = [empty_result(x, x.shape), _per_channel(x), _per_channel(x)]
    if options[-1]:
        batch, channels, *size = x.shape
        vector = Norm(batch=2, channels=int(channels), dtype=str(x.dtype).split(".")[1]).vector
        results.append(empty_result(x, (batch, channels // vector, *size), torch.uint8))
    return results


def _backward_fake(grad: Tensor, second_grad: Any, x: Tensor, *options: Any) -> list[Tensor]:
    _, _, weight, bias, *_, return_grad_residual = options
    parameter = bias if weight is None else weight
    results = [empty_result(x, x.shape), _per_channel(x, parameter), _per_channel(x, parameter)]
    return [*results, empty_result(x, x.shape)] if return_grad_residual else results


def _per_channel(x: Tensor, like: Tensor | None = None) -> Tensor:
    dtype = torch.promote_types(x.dtype, torch.float32) if like is None else like.dtype
    return x.new_empty(x.shape[1], dtype=dtype)


forward = define("batch_norm", _FORWARD, _forward, _forward_fake, "Tensor[]")
backward = define("batch_norm_backward", _BACKWARD, _backward, _backward_fake, "Tensor[]")

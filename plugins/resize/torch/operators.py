"""Custom operators that keep `interpolate` and its gradient whole in a graph.

By themselves they run PyTorch's kernels. The patterns put ours in their place.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from autotune.plugins.resize.peers import pytorch_gradient
from autotune.torch.patterns import are_equal

_OPTIONS = "float[] factors, str mode, bool corners, bool antialias"


def forward(
    x: Tensor,
    size: Sequence[int],
    factors: Sequence[float],
    mode: str,
    corners: bool,
    antialias: bool,
    recomputes: bool,
) -> Tensor:
    """One of `size` and `factors` is empty."""
    options = mode, corners or None, recomputes or None, antialias
    y: Tensor = functional.interpolate(x, size or None, factors or None, *options)
    return y


def backward(grad: Tensor, size: Sequence[int], *options: Any) -> Tensor:
    gradient: Tensor = pytorch_gradient(grad, size, *options)
    return gradient.contiguous(memory_format=_layout(grad))


def _fake_backward(grad: Tensor, size: Sequence[int], *options: Any) -> Tensor:
    shape, layout = (*grad.shape[:2], *size), _layout(grad)
    return torch.empty(shape, dtype=grad.dtype, device=grad.device, memory_format=layout)


def _layout(x: Tensor) -> torch.memory_format:
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
    is_last = x.dim() in layouts and is_channels_last(x)
    return layouts[x.dim()] if is_last else torch.contiguous_format


def is_channels_last(x: Tensor) -> bool:
    return are_equal([x.stride(1)], [1]) and not are_equal([x.stride(-1)], [1])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, _, factors, *options, recomputes = inputs
    ctx.arguments = x.shape[2:], () if recomputes else factors, *options


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return BACKWARD(grad, *ctx.arguments), *[None] * 6


def _define(name: str, more: str, kernel: Any, fake: Any) -> Any:
    schema = f"(Tensor x, SymInt[] size, {_OPTIONS}{more}) -> Tensor"
    torch.library.define(f"autotune::{name}", schema, tags=torch.Tag.pt2_compliant_tag)
    torch.library.impl(f"autotune::{name}", ("cpu", "cuda"), kernel)
    torch.library.register_fake(f"autotune::{name}", fake)
    return getattr(torch.ops.autotune, name).default


FORWARD = _define("interpolate", ", bool recomputes", forward, forward)
BACKWARD = _define("interpolate_backward", "", backward, _fake_backward)
torch.library.register_autograd(FORWARD, _differentiate, setup_context=_save)

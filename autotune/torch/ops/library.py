"""Defines custom ops. They index tensors as PyTorch does, and their results are channels-last."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Gradients = tuple[Tensor | None, ...]


def define(
    name: str,
    parameters: str,
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    returns: str = "Tensor",
) -> Any:
    # The tag has Inductor write each operand in the layout that its graph shows.
    tags = torch.Tag.needs_fixed_stride_order, torch.Tag.pt2_compliant_tag
    torch.library.define(f"autotune::{name}", f"({parameters}) -> {returns}", tags=tags)
    torch.library.impl(f"autotune::{name}", ("cpu", "cuda"), kernel)
    torch.library.register_fake(f"autotune::{name}", fake)
    return getattr(torch.ops.autotune, name).default


def differentiate(op: Any, backward: Callable[..., Gradients], save: Callable[..., None]) -> None:
    """`save` gets the context, the arguments and the result. `backward` may omit trailing Nones."""

    def padded(ctx: Any, grad: Tensor, *unused: Tensor) -> Gradients:
        gradients = backward(ctx, grad)
        return *gradients, *[None] * (len(ctx.needs_input_grad) - len(gradients))

    torch.library.register_autograd(op, padded, setup_context=save)

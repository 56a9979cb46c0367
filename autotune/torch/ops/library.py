"""Defines custom ops. They index tensors as PyTorch does, and their results are channels-last."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from autotune.dispatch.recording import named_layer

RANKS = (1, 2, 3)
"""The numbers of spatial axes that the kernels take."""

Gradients = tuple[Tensor | None, ...]


def define(
    name: str,
    parameters: str,
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    returns: str = "Tensor",
) -> Any:
    """The new op. It also takes the keyword `layer`, which names the call in a recording."""

    def run(*args: Any, layer: str = "") -> Any:
        if not layer:
            return kernel(*args)
        with named_layer(layer):
            return kernel(*args)

    # The tag has Inductor write each operand in the layout that its graph shows.
    tags = torch.Tag.needs_fixed_stride_order, torch.Tag.pt2_compliant_tag
    schema = f"({parameters}, *, str layer='') -> {returns}"
    torch.library.define(f"autotune::{name}", schema, tags=tags)
    torch.library.impl(f"autotune::{name}", ("cpu", "cuda"), run)
    torch.library.register_fake(f"autotune::{name}", lambda *args, layer="": fake(*args))
    return getattr(torch.ops.autotune, name).default


def differentiate(op: Any, backward: Callable[..., Gradients], save: Callable[..., None]) -> None:
    """`save` gets the context, the arguments and the result. `backward` may omit trailing Nones."""

    def setup_context(ctx: Any, inputs: Any, keyword_only_inputs: Any, output: Any) -> None:
        save(ctx, inputs, output)

    def padded(ctx: Any, grad: Tensor, *unused: Tensor) -> Gradients:
        gradients = backward(ctx, grad)
        return *gradients, *[None] * (len(ctx.needs_input_grad) - len(gradients))

    torch.library.register_autograd(op, padded, setup_context=setup_context)

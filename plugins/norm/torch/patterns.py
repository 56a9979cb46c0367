"""The pattern for a batch norm in training: `activation(norm(x) + residual)`, and its gradient.

Both passes are replaced together, since the backward kernel works out the activation's derivative
for itself, and so the values between the steps need not exist.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from autotune.plugins.norm import calls
from autotune.plugins.norm.problems import MASKABLE, Norm
from autotune.plugins.norm.torch.chain import (
    ACTIVATION_GRADIENTS,
    FIRST_RUNNING,
    Chain,
    addends,
    match_chain,
)
from autotune.torch.patterns import (
    ACTIVATIONS,
    Builder,
    Match,
    Patterns,
    are_alike,
    arguments,
    is_pointwise,
    items,
    original,
    readers,
    value,
)

aten = torch.ops.aten

_FROZEN = aten._native_batch_norm_legit_no_training.default
_BACKWARD = aten.native_batch_norm_backward.default


def training(node: Node) -> Iterator[Match]:
    given, results = arguments(node), items(node)
    users = readers(results[1]) if 1 in results else []
    gradients = [user for user in users if user.target is _BACKWARD]
    if not (given["training"] and 0 in results):
        yield "its result is not used" if given["training"] else "it is in eval mode"
    elif len(gradients) != 1:
        yield "it has no gradient" if not gradients else "it is differentiated twice"
    elif not (isinstance(given["eps"], float) and given["eps"] > 0):
        yield "its eps varies, or is zero"
    elif not _is_gradient(gradients[0], given, results):
        yield "it has a gradient of its own"
    else:
        yield _both_passes(node, gradients[0], match_chain(results, gradients[0]))


def _is_gradient(node: Node, forward: dict[str, Any], results: dict[int, Node]) -> bool:
    given = arguments(node)
    wanted = {"input": forward["input"], "weight": forward["weight"], "eps": forward["eps"]}
    wanted |= {"save_mean": results[1], "save_invstd": results.get(2), "train": True}
    is_same = all(original(given[name]) == original(x) for name, x in wanted.items())
    return is_same and are_alike(value(given["grad_out"]), value(forward["input"]))


def _both_passes(node: Node, gradient: Node, chain: Chain) -> dict[Node, Node]:
    given, results = arguments(node), items(node)
    x, parameters, like = given["input"], (given["weight"], given["bias"]), value(given["input"])
    statistic = like.new_empty(like.shape[1], dtype=torch.promote_types(like.dtype, torch.float32))
    has_mask = bool(chain.residual) and chain.activation in MASKABLE
    build = Builder(node, chain.last)
    y, mean, invstd, *mask = build.launch(
        *(calls.forward, x, *parameters, None, None, None, chain.residual),
        *(True, chain.activation, False, True, has_mask),
        results=[like, statistic, statistic, *([_mask(like)] if has_mask else [])],
        scalars=chain.scalars | {"eps": given["eps"]},
        channels_last=True,
        fused=chain.steps,
    )
    match = {chain.last: y}
    if running := [given[key] for key in ("running_mean", "running_var") if given.get(key)]:
        updated = build.inline(_updated, given["momentum"], given["eps"], x, mean, invstd, *running)
        match |= {results[n]: new for n, new in enumerate(updated, FIRST_RUNNING) if n in results}
    return match | _backward(
        gradient, chain, (x, mean, invstd, *parameters), next(iter(mask), None)
    )


def _backward(
    node: Node, chain: Chain, saved: tuple[Any, ...], mask: Node | None
) -> dict[Node, Node]:
    first = chain.first_gradient
    grad: Any = first.args[0]
    summed = addends(grad) if len(grad.users) == 1 else None
    # Otherwise the sum is free, in the kernel that Inductor makes for the other addend.
    grad, second_grad = summed if summed and all(map(_is_stored, summed)) else (grad, None)
    passes_on = first is not node and len(first.users) > 1
    x, mean, _, weight, bias = saved
    like, parameter = value(x), value(weight or bias or mean)
    residual = chain.residual if chain.activation and not mask else None
    made = Builder(node, first).launch(
        *(calls.backward, grad, *saved, residual, mask, second_grad),
        *(True, chain.activation, passes_on),
        results=[like, parameter, parameter, *[like] * passes_on],
        scalars=chain.scalars,
        channels_last=True,
        fused=chain.steps + ["second gradient"] * bool(second_grad),
    )
    match = {old: made[n] for n, old in items(node).items()}
    return match | {first: made[3]} if passes_on else match


def _mask(x: Tensor) -> Tensor:
    batch, channels, *size = x.shape
    vector = Norm(batch=2, channels=int(channels), dtype=str(x.dtype).split(".")[1]).vector
    return x.new_empty((batch, channels // vector, *size), dtype=torch.uint8)


def _is_stored(node: Node) -> bool:
    """Whether the value will be in memory even if the norm's kernel does not read it."""
    is_view = getattr(node.target, "is_view", False)
    return not is_view and (len(node.users) > 1 or not is_pointwise(node))


def _updated(
    momentum: float, eps: float, x: Tensor, mean: Tensor, invstd: Tensor, *running: Tensor
) -> list[Tensor]:
    """The new running statistics. As in PyTorch, the variance is unbiased."""
    count = x.numel() // x.shape[1]
    variance = (invstd.pow(-2) - eps).clamp_min(0) * (count / (count - 1))
    pairs = zip((mean, variance), running, strict=True)
    return [
        (momentum * new + (1 - momentum) * old.to(new.dtype)).to(old.dtype) for new, old in pairs
    ]


def frozen(node: Node) -> Iterator[Match]:
    """Inductor fuses a norm in eval mode with its neighbours, unless a convolution has taken it."""
    yield "it is in eval mode, and follows no convolution that could take it in"
    if [*items(node)] == [0]:
        yield {items(node)[0]: Builder(node).inline(_scale_and_shift, *node.args)}


def _scale_and_shift(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, var: Tensor, *options: Any
) -> Tensor:
    """A frozen norm whose four tensors freezing folds into two. Inductor's own form keeps four."""
    dtype, (_, eps) = torch.promote_types(x.dtype, torch.float32), options
    scale = torch.rsqrt(var.to(dtype) + eps)
    scale = scale if weight is None else scale * weight.to(dtype)
    shift = -mean.to(dtype) * scale
    shift = shift if bias is None else shift + bias.to(dtype)
    shape = -1, *[1] * (x.dim() - 2)
    return (x.to(dtype) * scale.view(shape) + shift.view(shape)).to(x.dtype)


def _as_frozen(*args: Any) -> Any:
    """Under `inference_mode`, cuDNN's batch norm arrives as `native_batch_norm`."""
    *tensors, is_training, momentum, eps = args
    return NotImplemented if is_training else _FROZEN(*tensors, momentum, eps)


PATTERNS = Patterns(
    {
        aten._native_batch_norm_legit_functional.default: training,
        aten._native_batch_norm_legit.no_stats: training,
        _FROZEN: frozen,
    },
    keep_whole={_BACKWARD, *ACTIVATIONS, *ACTIVATION_GRADIENTS},
    decompositions={aten.native_batch_norm.default: _as_frozen},
)

"""The pattern for a batch norm in training: `activation(norm(x) + residual)`, and its gradient.

Both passes are replaced together, since the backward kernel works out the activation's derivative
for itself, and so the values between the steps need not exist.
"""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from autotune.plugins.norm.problems import MASKABLE
from autotune.torch.compile.decompositions import ACTIVATION_GRADIENTS, TRAINING_NORMS
from autotune.torch.compile.layers import Match, Replacement
from autotune.torch.compile.nodes import (
    Builder,
    are_alike,
    arguments,
    items,
    layer_name,
    original,
    readers,
    value,
)
from autotune.torch.fusion import activation_of
from autotune.torch.ops import norm

aten = torch.ops.aten


@dataclass(frozen=True)
class _Chain:
    """The steps after a norm that its kernels take in."""

    last: Node
    first_gradient: Node
    """The first step of the backward pass: the activation's gradient, or else the norm's."""
    residual: Node | None = None
    activation: str | None = None
    negative_slope: float = 0.0


def training(node: Node) -> Iterator[Match]:
    given, results = arguments(node), items(node)
    users = readers(results[1]) if 1 in results else []
    gradients = [user for user in users if user.target is aten.native_batch_norm_backward.default]
    if not (given["training"] and 0 in results):
        return
    if len(gradients) != 1:
        yield "it has no gradient" if not gradients else "it is differentiated twice"
        return
    if not isinstance(given["eps"], float):
        yield "its eps varies"
        return
    (gradient,) = gradients
    chain = _chain(results, gradient) or _Chain(results[0], gradient)
    has_mask = bool(chain.residual) and chain.activation in MASKABLE
    build, name = Builder(node, chain.last), layer_name(node)
    x, parameters = given["input"], (given["weight"], given["bias"])
    epilogue = chain.residual, chain.activation, chain.negative_slope
    call = build(norm.forward, x, *parameters, given["eps"], *epilogue, has_mask, layer=name)
    y, mean, invstd, *mask = (build(operator.getitem, call, n) for n in range(3 + has_mask))
    others = {}
    if running := [given[key] for key in ("running_mean", "running_var") if given.get(key)]:
        update = partial(_updated, given["momentum"], given["eps"])
        updated = build.inline(update, [x, mean, invstd, *running])
        others = {results[n]: new for n, new in enumerate(updated, start=3) if n in results}
    fused = ("residual",) * bool(chain.residual) + tuple(filter(None, [chain.activation]))
    saved = x, mean, invstd, *parameters, mask[0] if mask else None
    backward = _backward(gradient, chain, saved, fused, name)
    peer = aten.native_batch_norm.default, (x, *parameters, None, None, True, 0.0, given["eps"])
    yield Replacement(build, call, y, [chain.last], peer, fused, chain.residual, others, backward)


def _backward(
    node: Node, chain: _Chain, saved: tuple[Any, ...], fused: tuple[str, ...], name: str
) -> Replacement:
    first, results = chain.first_gradient, items(node)
    grad: Any = first.args[0]
    addends = _addends(grad) if len(grad.users) == 1 else None
    passes_on = first is not node and len(first.users) > 1
    residual = None if saved[-1] else chain.residual
    epilogue = residual, chain.activation, chain.negative_slope, passes_on
    build = Builder(node, first)
    call = build(norm.backward, *(addends or (grad, None)), *saved, *epilogue, layer=name)
    others = {old: build(operator.getitem, call, n) for n, old in results.items()}
    if passes_on:
        others[first] = build(operator.getitem, call, 3)
    x, mean, invstd, weight, *_ = saved
    peer: Any = node.target, (grad, x, weight, None, None, mean, invstd, *node.args[7:])
    fused += ("second gradient",) * bool(addends)
    return Replacement(build, call, call, [], peer, fused, others=others)


def _chain(results: dict[int, Node], gradient: Node) -> _Chain | None:
    """The activation that autograd differentiates just before the norm, and any sum between."""
    first: Any = gradient.args[0]
    if first.target not in ACTIVATION_GRADIENTS:
        return None
    inner, residual = results[0], None
    users = readers(inner)
    if len(users) == 1 and (addends := _addends(users[0])):
        residual = addends[original(addends[0]) is inner]
        if original(residual) is inner:
            return None
        inner = users[0]
    last, *others = [reader for reader in readers(inner) if reader is not first] or [first]
    operand: Any = last.args[0]
    activation = None if others or last is first else activation_of(last, operand)
    if not activation or original(first.args[1]) not in (inner, last):
        return None
    # The kernel takes the activation's place, so nothing before that may need the statistics.
    if any(user < last for n, result in results.items() if n for user in readers(result)):
        return None
    if len(first.users) > 1 and not residual:
        return None
    return _Chain(last, first, residual, activation[0], activation[1] or 0.0)


def _addends(node: Node) -> tuple[Node, Node] | None:
    """The operands of a plain sum of two tensors that are like their sum."""
    operands: Any = node.args
    is_sum = node.target is aten.add.Tensor and not node.kwargs
    if is_sum and all(isinstance(x, Node) and are_alike(value(x), value(node)) for x in operands):
        return operands[0], operands[1]
    return None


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


PATTERNS = dict.fromkeys(TRAINING_NORMS, training)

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
    is_pointwise,
    items,
    layer_name,
    original,
    readers,
    value,
)
from autotune.torch.fusion import activation_of, share_a_checkpoint
from autotune.torch.ops import norm

aten = torch.ops.aten

_FIRST_RUNNING = 3
"""A norm returns its result, mean and inverse deviation, and then its new running statistics."""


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
    chain = _with_activation(results, gradient) or _without_activation(results, gradient)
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
        others = {results[n]: new for n, new in enumerate(updated, _FIRST_RUNNING) if n in results}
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
    if addends and not all(map(_is_stored, addends)):
        addends = None  # The sum is free in the kernel that Inductor makes for the other addend.
    passes_on = first is not node and len(first.users) > 1
    x, mean, invstd, weight, _, mask = saved
    residual = chain.residual if chain.activation and not mask else None
    epilogue = residual, chain.activation, chain.negative_slope, passes_on
    build = Builder(node, first)
    call = build(norm.backward, *(addends or (grad, None)), *saved, *epilogue, layer=name)
    others = {old: build(operator.getitem, call, n) for n, old in results.items()}
    if passes_on:
        others[first] = build(operator.getitem, call, 3)
    peer: Any = node.target, (grad, x, weight, None, None, mean, invstd, *node.args[7:])
    fused += ("second gradient",) * bool(addends)
    return Replacement(build, call, call, [], peer, fused, others=others)


def _with_activation(results: dict[int, Node], gradient: Node) -> _Chain | None:
    """The activation that autograd differentiates just before the norm, and any sum between."""
    first: Any = gradient.args[0]
    if first.target not in ACTIVATION_GRADIENTS:
        return None
    inner, residual = _sum_with_residual(results[0])
    last, *others = [reader for reader in readers(inner) if reader is not first] or [first]
    operand: Any = last.args[0]
    activation = None if others or last is first else activation_of(last, operand)
    if not activation or original(first.args[1]) not in (inner, last):
        return None
    if not _can_fuse(results, last) or (len(first.users) > 1 and not residual):
        return None
    return _Chain(last, first, residual, activation[0], activation[1] or 0.0)


def _without_activation(results: dict[int, Node], gradient: Node) -> _Chain:
    last, residual = _sum_with_residual(results[0])
    if _can_fuse(results, last):
        return _Chain(last, gradient, residual)
    return _Chain(results[0], gradient)


def _sum_with_residual(y: Node) -> tuple[Node, Node | None]:
    """The sum that alone reads `y`, and its other operand. Without such a sum it is `y` itself."""
    users = readers(y)
    addends = (_addends(users[0]) if len(users) == 1 else None) or ()
    others = [addend for addend in addends if original(addend) is not y]
    return (users[0], others[0]) if others else (y, None)


def _can_fuse(results: dict[int, Node], last: Node) -> bool:
    """The kernel takes the place of the last step, so nothing before it may need the statistics."""
    running = [result for n, result in results.items() if n >= _FIRST_RUNNING]
    is_needed = any(user < last for result in running for user in result.users)
    return not is_needed and share_a_checkpoint(results[0].all_input_nodes[0], last)


def _is_stored(node: Node) -> bool:
    """Whether the value will be in memory even if the norm's kernel does not read it."""
    is_view = getattr(node.target, "is_view", False)
    return not is_view and (len(node.users) > 1 or not is_pointwise(node))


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

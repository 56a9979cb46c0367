"""Finds a gate, or a scale, a shift and an activation, between a stored value and a convolution."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from autotune.plugins.common.torch.epilogue import broadcasts_along
from autotune.torch.patterns import (
    CAST,
    Builder,
    activation_of,
    are_alike,
    arguments,
    is_kernel_result,
    only_user,
    original,
    value,
)

aten = torch.ops.aten


@dataclass(frozen=True)
class Prologue:
    x: Node
    gate: Node | None = None
    scale: Node | None = None
    shift: Node | None = None
    activation: str | None = None

    @property
    def steps(self) -> list[str]:
        steps = ["gate"] if self.gate else ["scale", "shift", self.activation]
        return [f"input {step}" for step in steps if step]

    def factors(self, build: Builder) -> list[Node | None]:
        """The gate, the scale and the shift, as the kernels take them."""
        real = _real(value(self.x))

        def vector(x: Node) -> Node:
            flat = build(aten.reshape.default, x, [-1])
            return flat if value(x).dtype == real else build(CAST, flat, real)

        return [self.gate, *(x and vector(x) for x in (self.scale, self.shift))]


def match_prologue(last: Node) -> Prologue | None:
    """The steps that end in `last`, if Inductor would make a pass over memory just for them."""
    return (_gated(last) or _scaled(last)) if only_user(last) else None


def _gated(last: Node) -> Prologue | None:
    y = value(last)
    gate = y.new_empty(*y.shape[:2], *[1] * (y.dim() - 2))
    for x, other in _operands(last, aten.mul.Tensor):
        if are_alike(value(other), gate) and _is_stored(x, y) and not are_alike(y, gate):
            return Prologue(x, gate=other)
    return None


def _scaled(last: Node) -> Prologue | None:
    y, (activation, slope) = value(last), activation_of(last) or (None, {})
    if slope:  # The kernels have only the epilogue's.
        return None
    inner = _inner(last.all_input_nodes[0]) if activation else last
    for product, shift in _operands(_uncast(inner), aten.add.Tensor):
        for widened, scale in _operands(_inner(product), aten.mul.Tensor):
            is_widened = widened.target is CAST and value(widened).dtype == _real(y)
            x = original(widened.args[0] if is_widened else widened)
            if _is_stored(x, y) and _are_per_channel(y, scale, shift):
                return Prologue(x, None, scale, shift, activation)
    return None


def _real(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def _inner(node: Node) -> Node | None:
    return node if only_user(node) else None


def _uncast(node: Node | None) -> Node | None:
    return _inner(node.all_input_nodes[0]) if node and node.target is CAST else node


def _operands(node: Node | None, target: Any) -> list[tuple[Node, Node]]:
    """Those of a plain sum or product of two tensors, in both orders."""
    if not node or node.target is not target or node.kwargs or len(node.args) != 2:
        return []
    operands = [x for x in node.all_input_nodes if isinstance(value(x), Tensor)]
    return list(zip(operands, reversed(operands), strict=True)) if len(operands) == 2 else []


def _is_stored(x: Node, like: Tensor) -> bool:
    """Inductor would apply the steps for nothing to a value that it computes or transposes."""
    last: Any = arguments(x)["tensors"][-1] if x.target is aten.cat.default else x
    return are_alike(value(x), like) and is_kernel_result(original(last))


def _are_per_channel(y: Tensor, *vectors: Node) -> bool:
    """They must be no wider than the kernels' arithmetic."""
    dtypes = y.dtype, _real(y)
    return all(
        x.dtype in dtypes and x.device == y.device and broadcasts_along(x, y, 1)
        for x in map(value, vectors)
    )

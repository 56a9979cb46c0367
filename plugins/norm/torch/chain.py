"""Finds the residual and the activation after a norm, in both passes."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.fx import Node

from autotune.plugins.norm.torch.layers import Layer
from autotune.torch.patterns import (
    activation_of,
    are_alike,
    arguments,
    original,
    readers,
    share_a_checkpoint,
    value,
)

aten = torch.ops.aten

# For each activation: its gradient's operator, and that operator's options.
_GRADIENTS: dict[str, tuple[Any, list[object]]] = {
    "relu": (aten.threshold_backward.default, [0]),
    "relu6": (aten.hardtanh_backward.default, [0, 6]),
    "leaky_relu": (aten.leaky_relu_backward.default, []),
    "gelu": (aten.gelu_backward.default, ["none"]),
    **{
        name: (getattr(aten, f"{name}_backward").default, [])
        for name in ("silu", "hardswish", "mish", "sigmoid")
    },
}
ACTIVATION_GRADIENTS = {target for target, _ in _GRADIENTS.values()}


@dataclass(frozen=True)
class Chain:
    """The steps after a norm that its kernels take in."""

    last: Node
    first_gradient: Node | None
    """The first step of the backward pass: the activation's gradient, or else the norm's."""
    grad: Node | None
    """The gradient of `last`. Without a backward pass, this and the one before are None."""
    residual: Node | None = None
    activation: str | None = None
    scalars: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, layer: Layer) -> "Chain":
        """The norm alone."""
        gradient = layer.gradient
        return cls(layer.y, gradient.node, gradient.grad) if gradient else cls(layer.y, None, None)

    @property
    def steps(self) -> list[str]:
        return ["residual"] * bool(self.residual) + list(filter(None, [self.activation]))


def match_chain(layer: Layer) -> Chain:
    plain = Chain.of(layer)
    inner, residual = _sum_with_residual(layer.y)
    summed = replace(plain, last=inner, residual=residual)
    chains = filter(None, [_with_activation(summed), summed])
    return next((chain for chain in chains if _can_fuse(layer, chain)), plain)


def _with_activation(chain: Chain) -> Chain | None:
    """The activation that alone reads the chain, and that autograd differentiates just before."""
    inner, first = chain.last, chain.grad
    steps = [reader for reader in readers(inner) if reader is not first]
    if len(steps) != 1 or not (activation := activation_of(last := steps[0])):
        return None
    if activation[0] not in _GRADIENTS:
        return None
    if not first:
        return Chain(last, None, None, chain.residual, *activation)
    if not _is_gradient(first, inner, last, *activation):
        return None
    if len(readers(first)) > 1 and not chain.residual:
        return None
    return Chain(last, first, first.all_input_nodes[0], chain.residual, *activation)


def _is_gradient(node: Node, inner: Node, last: Node, name: str, scalars: dict[str, float]) -> bool:
    """Whether the node is this very activation's gradient, which a custom backward need not be."""
    target, wanted = _GRADIENTS[name]
    if node.target is not target or not are_alike(value(node), value(last)):
        return False
    grad, operand, *options = arguments(node).values()
    # The kinks of the ReLUs can be told from their results as well, if the sign is kept.
    operands = {"sigmoid": [last], "relu": [inner, last], "relu6": [inner, last]}.get(name, [inner])
    if name == "leaky_relu":
        slope = scalars["negative_slope"]
        operands, wanted = [inner, *[last] * (slope >= 0)], [slope, options[1]]
    return (
        options == wanted and original(operand) in operands and are_alike(value(grad), value(last))
    )


def _sum_with_residual(y: Node) -> tuple[Node, Node | None]:
    """The sum that alone reads `y`, and its other operand. Without such a sum it is `y` itself."""
    users = readers(y)
    operands = (addends(users[0]) if len(users) == 1 else None) or ()
    others = [addend for addend in operands if original(addend) is not y]
    return (users[0], others[0]) if others else (y, None)


def _can_fuse(layer: Layer, chain: Chain) -> bool:
    """The kernel takes the place of the last step, so nothing before it may need its results."""
    users = [chain.first_gradient, *(user for x in layer.running.values() for user in x.users)]
    is_needed = any(user < chain.last for user in users if user)
    return not is_needed and share_a_checkpoint(layer.node, chain.last)


def addends(node: Node) -> tuple[Node, Node] | None:
    """The operands of a plain sum of two tensors that are like their sum."""
    operands: Any = node.args
    is_sum = node.target is aten.add.Tensor and len(operands) == 2 and not node.kwargs
    if is_sum and all(isinstance(x, Node) and are_alike(value(x), value(node)) for x in operands):
        return operands[0], operands[1]
    return None

"""Finds the residual and the activation after a batch norm, in both passes."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node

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

FIRST_RUNNING = 3
"""A norm returns its result, mean and inverse deviation, and then its new running statistics."""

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
    first_gradient: Node
    """The first step of the backward pass: the activation's gradient, or else the norm's."""
    residual: Node | None = None
    activation: str | None = None
    scalars: dict[str, float] = field(default_factory=dict)

    @property
    def steps(self) -> list[str]:
        return ["residual"] * bool(self.residual) + list(filter(None, [self.activation]))


def match_chain(results: dict[int, Node], gradient: Node) -> Chain:
    inner, residual = _sum_with_residual(results[0])
    if chain := _with_activation(results, gradient, inner, residual):
        return chain
    if _can_fuse(results, inner, gradient):
        return Chain(inner, gradient, residual)
    return Chain(results[0], gradient)


def _with_activation(
    results: dict[int, Node], gradient: Node, inner: Node, residual: Node | None
) -> Chain | None:
    """The activation that autograd differentiates just before the norm."""
    first: Any = gradient.args[0]
    steps = [reader for reader in readers(inner) if reader is not first]
    if len(steps) != 1 or not (activation := activation_of(last := steps[0])):
        return None
    if not (_is_gradient(first, inner, last, *activation) and _can_fuse(results, last, first)):
        return None
    if len(first.users) > 1 and not residual:
        return None
    return Chain(last, first, residual, *activation)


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


def _can_fuse(results: dict[int, Node], last: Node, first_gradient: Node) -> bool:
    """The kernel takes the place of the last step, so nothing before it may need its results."""
    running = [result for n, result in results.items() if n >= FIRST_RUNNING]
    users = [first_gradient, *(user for result in running for user in result.users)]
    is_needed = any(user < last for user in users)
    return not is_needed and share_a_checkpoint(results[0].all_input_nodes[0], last)


def addends(node: Node) -> tuple[Node, Node] | None:
    """The operands of a plain sum of two tensors that are like their sum."""
    operands: Any = node.args
    is_sum = node.target is aten.add.Tensor and len(operands) == 2 and not node.kwargs
    if is_sum and all(isinstance(x, Node) and are_alike(value(x), value(node)) for x in operands):
        return operands[0], operands[1]
    return None

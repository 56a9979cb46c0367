"""Finds `activation(norm(conv(x)) + residual)` in a graph, for the back end and for `accelerate`.

The back end's graphs hold ATen operators, and those of `accelerate` hold PyTorch's functions and
methods. The patterns go by an operator's name, which is the same in both.
"""

import operator
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch.fx import Node

aten = torch.ops.aten

_PLAIN_ACTIVATIONS = ("relu", "relu6", "silu", "hardswish", "mish", "sigmoid")


class Operands(Protocol):
    """What only the owner of a graph knows about the steps after one convolution."""

    def is_frozen_norm(self, node: Node) -> bool:
        """Whether the node is a batch norm with fixed statistics."""

    def is_per_channel(self, operand: Node) -> bool:
        """Whether the operand is known to hold one value for each output channel."""

    def is_residual(self, operand: Node, add: Node) -> bool:
        """Whether the kernel may take the operand of this sum."""


@dataclass
class Epilogue:
    """What one kernel can do after a convolution."""

    nodes: list[Node]
    """The convolution and the steps that it takes in. The kernel computes the last one's value."""
    norm: Node | None = None
    scale: Node | None = None
    shift: Node | None = None
    """`scale` and `shift` hold a value for each channel: a frozen norm, written as arithmetic."""
    add: Node | None = None
    residual: Node | None = None
    activation: str | None = None
    negative_slope: float | None = None

    @property
    def last(self) -> Node:
        return self.nodes[-1]


def match_epilogue(conv: Node, operands: Operands) -> Epilogue:
    """The longest epilogue whose inner values have no other use."""
    found = Epilogue([])
    user = _take(found, conv)
    if user and operands.is_frozen_norm(user):
        found.norm, user = user, _take(found, user)
    else:
        if user and (scale := _operand(user, "mul", found)) and operands.is_per_channel(scale):
            found.scale, user = scale, _take(found, user)
        if user and (shift := _operand(user, "add", found)) and operands.is_per_channel(shift):
            found.shift, user = shift, _take(found, user)
    if user and (addend := _operand(user, "add", found)) and operands.is_residual(addend, user):
        found.add, found.residual, user = user, addend, _take(found, user)
    if user and (activation := activation_of(user, found.last)):
        found.activation, found.negative_slope = activation
        found.nodes.append(user)
    return found


def only_user(*chain: Node) -> Node | None:
    """The one node that reads the chain's last value.

    Nodes that ask for a value's size do not count if they come later, and so can ask the kernel's.
    """
    readers = [user for user in chain[-1].users if not _asks_size(user)]
    askers = [user for node in chain for user in node.users if _asks_size(user)]
    is_only = len(readers) == 1 and all(readers[0] < x for x in askers)
    return readers[0] if is_only and share_a_checkpoint(chain[0], readers[0]) else None


def share_a_checkpoint(first: Node, last: Node) -> bool:
    """One kernel across a checkpoint's edge would keep, for its second run, what lies outside."""
    return all(first.meta.get(key) == last.meta.get(key) for key in ("ac_graph_id", "recompute"))


def _asks_size(node: Node) -> bool:
    return node.target is aten.sym_size.int


def _take(epilogue: Epilogue, node: Node) -> Node | None:
    """Take in `node` and whatever only passes its value on, and return the next step."""
    epilogue.nodes.append(node)
    user = only_user(*epilogue.nodes)
    # Dropout in eval mode leaves a clone, and ATen's batch norm returns a tuple.
    is_tuple = isinstance(node.meta.get("val"), tuple | list)
    if user and user.target is (operator.getitem if is_tuple else aten.clone.default):
        return _take(epilogue, user)
    return user


def operator_name(node: Node) -> str:
    """`relu_` for `torch.relu_`, `x.relu_` and `aten.relu_.default` alike."""
    target: Any = node.target
    if isinstance(target, torch._ops.OpOverload):
        return str(target.overloadpacket).removeprefix("aten.")
    return str(target if node.op == "call_method" else getattr(target, "__name__", ""))


def _operand(node: Node, name: str, epilogue: Epilogue) -> Node | None:
    """The other operand, if the node is the plain sum or product `name` of the epilogue's value."""
    if operator_name(node) not in (name, f"{name}_") or len(node.args) != 2 or node.kwargs:
        return None
    (left, right), value = node.args, epilogue.last
    if right is value and operator_name(node) == name:  # In place, it would change the other one.
        left, right = right, left
    return right if left is value and right is not value and isinstance(right, Node) else None


def activation_of(node: Node, value: Node) -> tuple[str, float | None] | None:
    """The kernels' name for the activation, and its slope if it has one."""
    if node.all_input_nodes != [value] or node.args[:1] != (value,) or "out" in node.kwargs:
        return None
    name, options = operator_name(node).removesuffix("_"), node.args[1:]
    if name in _PLAIN_ACTIVATIONS:
        return name, None
    if name == "hardtanh" and options[:2] == (0, 6):
        return "relu6", None
    if name == "gelu" and node.kwargs.get("approximate", "none") == "none":
        return name, None
    if name == "leaky_relu":
        slope: Any = options[0] if options else node.kwargs.get("negative_slope", 0.01)
        return name, float(slope)
    return None

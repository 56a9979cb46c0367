"""Follows a value through the steps that one kernel could take in, such as an activation."""

from typing import Any

import torch
from torch.fx import Node

from autotune.torch.compile.nodes import arguments, operator_name

aten = torch.ops.aten

_PLAIN = ("relu", "silu", "hardswish", "hardsigmoid", "mish", "sigmoid")
ACTIVATIONS = frozenset(
    getattr(aten, name).default for name in (*_PLAIN, "hardtanh", "gelu", "leaky_relu")
)
"""The operators that `activation_of` looks for, which a plugin that uses it keeps whole."""


def activation_of(node: Node) -> tuple[str, dict[str, float]] | None:
    """The kernels' name for the node's activation, and its `negative_slope` if it has one."""
    if node.target not in ACTIVATIONS or len(node.all_input_nodes) != 1:
        return None
    name = operator_name(node)
    _, *options = arguments(node).values()
    if name == "leaky_relu":
        return name, {"negative_slope": float(options[0])}
    if name == "hardtanh":
        return ("relu6", {}) if options == [0, 6] else None
    if options == ["tanh"]:
        return "gelu_tanh", {}
    return (name, {}) if options in ([], ["none"]) else None


def only_user(*chain: Node) -> Node | None:
    """The one node that reads the chain's last value, if one kernel may compute them all.

    Nodes that ask for a value's size do not count if they come later, and so can ask the kernel's.
    """
    readers = [user for user in chain[-1].users if not _asks_size(user)]
    askers = [user for node in chain for user in node.users if _asks_size(user)]
    is_only = len(readers) == 1 and all(readers[0] < x for x in askers)
    return readers[0] if is_only and share_a_checkpoint(chain[0], readers[0]) else None


def share_a_checkpoint(first: Node, last: Node) -> bool:
    """One kernel across a checkpoint's edge would keep, for its second run, what lies outside."""
    return all(first.meta.get(key) == last.meta.get(key) for key in ("ac_graph_id", "recompute"))


def _asks_size(node: Any) -> bool:
    return node.target is aten.sym_size.int

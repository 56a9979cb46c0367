"""Shortens concatenations that grow by one tensor at a time, as a DenseNet's do."""

import torch
from torch.fx import Graph, Node

from autotune.torch.compile.nodes import arguments, value

# Inductor reads a few tensors straight into the kernel that uses their concatenation. Given more
# than eight, it first copies each of them into every concatenation that holds it.
_MOST_INPUTS = 5


def reuse_prefixes(graph: Graph) -> None:
    """Have a long concatenation start from an earlier one, of which only a few are then stored."""
    stored: dict[tuple[object, ...], Node] = {}
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.cat.default):
        tensors, axis = arguments(node).values()
        key = (axis, value(node).dtype, *tensors)
        for end in range(len(key) - 1, 2, -1):
            if prefix := stored.get(key[:end]):
                node.update_arg(0, tensors := [prefix, *key[end:]])
                break
        if len(tensors) >= _MOST_INPUTS:
            stored[key] = node

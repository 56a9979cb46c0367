"""Keeps values channels-last from one kernel to the next, and as traced wherever strides matter.

Inductor chooses channels-last only around its own convolutions. Otherwise it follows the strides
of the graph's fake values, so those are what this pass changes.
"""

import operator
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import compute_elementwise_output_logical_to_physical_perm
from torch.fx import Graph, Node

from autotune.torch.compile.nodes import Builder, are_equal, evaluate, is_ours, value
from autotune.torch.fusion import operator_name

aten = torch.ops.aten

_RESHAPES = (aten.view.default, aten._unsafe_view.default)


def propagate_channels_last(graph: Graph) -> None:
    pinned = {
        _base(x) for node in graph.nodes if _depends_on_strides(node) for x in node.all_input_nodes
    }
    changed: set[Node] = set()
    channels_last: dict[Node, Node] = {}
    """For a value in another layout, the node that has it channels-last."""
    for node in list(graph.nodes):
        if is_ours(node):
            _convert_operands(node, channels_last)
        elif changed.isdisjoint(node.all_input_nodes) or _depends_on_strides(node):
            continue
        if node.target in _RESHAPES:
            node.target = aten.reshape.default
        traced, node.meta["val"] = value(node), evaluate(node)
        if _has_strides_of(value(node), traced):
            continue
        if node in pinned and isinstance(traced, Tensor):
            restored = _restore(node, traced)
            if _is_channels_last(value(node)):
                channels_last[restored] = node
        else:
            changed.add(node)


def _convert_operands(node: Node, channels_last: dict[Node, Node]) -> None:
    """Copies that are in the graph can be fused, or made once by freezing."""
    for x in node.all_input_nodes:
        if isinstance(value(x), Tensor) and not _is_channels_last(value(x)):
            if x not in channels_last:
                channels_last[x] = Builder(node).dense(x, _channels_last_order(value(x)))
            node.replace_input_with(x, channels_last[x])


def _restore(node: Node, traced: Tensor) -> Node:
    """Give the node's users a copy with the strides that it had."""
    users = list(node.users)
    order, _ = compute_elementwise_output_logical_to_physical_perm(traced)
    restored = Builder(node, node.next).dense(node, order)
    for user in users:
        user.replace_input_with(node, restored)
    return restored


def _depends_on_strides(node: Node) -> bool:
    """All but ATen's plain operators may: the graph's outputs, subgraphs, and others' kernels."""
    if node.target is operator.getitem or is_ours(node):
        return False
    name = operator_name(node)
    return (
        getattr(node.target, "namespace", "") not in ("aten", "prims")
        or any(word in name for word in ("stride", "storage", "resize", "set_", "view_as_"))
        or node.target is aten.view.dtype
        or "unbacked_bindings" in node.meta  # To evaluate it again would make new symbols.
    )


def _base(node: Node) -> Node:
    """The node that owns the memory of this one's value."""
    source: Any = node.args[0] if node.target is operator.getitem else node
    is_view = getattr(source.target, "is_view", False) or source.target in _RESHAPES
    return _base(source.args[0]) if is_view else node


def _has_strides_of(x: Any, traced: Any) -> bool:
    """An axis of one element has no say. Several results are compared where each is picked."""
    if not isinstance(x, Tensor):
        return not isinstance(x, tuple | list)
    axes = [axis for axis, size in enumerate(x.shape) if not are_equal([size], [1])]
    return are_equal([x.stride(axis) for axis in axes], [traced.stride(axis) for axis in axes])


def _channels_last_order(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim()), 1] if x.dim() > 2 else list(range(x.dim()))


def _is_channels_last(x: Tensor) -> bool:
    moved = x.permute(_channels_last_order(x))
    return _has_strides_of(moved, moved.new_empty(moved.shape))

"""Which of a model's copies a kernel may read past, and which must outlast Inductor's passes."""

import operator
from collections.abc import Container, Iterator, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from autotune.torch.compile.builder import PROPOSAL, Builder
from autotune.torch.compile.nodes import (
    arguments,
    base,
    is_copy,
    is_in_backward,
    is_kernel_result,
    is_view,
    prune,
    trains,
    value,
)
from autotune.torch.compile.operators import DENSE, LAUNCH
from autotune.torch.compile.strides import has_strides, order_of

aten = torch.ops.aten


def keep_copies_of_changed_inputs(graph: Graph) -> None:
    """Inductor would drop such a clone, and then save the changed input for the backward pass."""
    changed = {x.args[0] for x in graph.find_nodes(op="call_function", target=aten.copy_.default)}
    for clone in graph.find_nodes(op="call_function", target=aten.clone.default):
        if base(clone.all_input_nodes[0]) in changed:
            _keep(clone)


def keep_returned_copies(graph: Graph) -> None:
    """Otherwise a caller who changes one result could change another, or a saved tensor."""
    for clone in dict.fromkeys(map(base, graph.output_node().all_input_nodes)):
        if clone.target is aten.clone.default and not is_in_backward(clone):
            _, *sources = _lineage(clone)
            if any(len(x.users) > 1 for x in sources):
                _keep(clone)


def _keep(clone: Node) -> None:
    if is_copy(clone):
        clone.replace_all_uses_with(Builder(clone)(DENSE, clone.args[0], order_of(value(clone))))


def needless_copies(graph: Graph) -> set[Node]:
    """Training may save a copy's source in its place, so the caller must be unable to change it."""
    copies = set(filter(is_copy, graph.nodes))
    if not trains(graph):
        return copies
    returned = _may_be_returned(graph)

    def is_private(node: Node) -> bool:
        return node not in returned and (is_kernel_result(node) or _joins_several(node))

    return {x for x in copies if is_in_backward(x) or is_private([*_lineage(x)][-1])}


def _may_be_returned(graph: Graph) -> set[Node]:
    """Inductor drops many kinds of step that do nothing, so any but a kernel might pass one on."""
    found = {x for x in graph.output_node().all_input_nodes if not is_in_backward(x)}
    for node in reversed(graph.nodes):
        if node in found and node.target is not LAUNCH:
            found.update(node.all_input_nodes)
    return found


def _joins_several(node: Any) -> bool:
    return node.target is aten.cat.default and len(node.args[0]) > 1


def skip_copies(launch: Node, needless: Container[Node]) -> None:
    """Read what a copy was made from, unless only the copy has the layout that the kernel needs."""

    def best(x: Any, strides: Sequence[Any]) -> Any:
        if x not in needless:
            return x
        is_needed = has_strides(value(x), strides) and not has_strides(value(x.args[0]), strides)
        return x if is_needed else best(x.args[0], strides)

    given, operands = arguments(launch)["inputs"], launch.meta[PROPOSAL].call.inputs.values()
    launch.update_arg(0, [best(x, y.stride()) for x, y in zip(given, operands, strict=True)])
    prune(given)


def _lineage(node: Any) -> Iterator[Node]:
    """The node, and in turn each value that it is a view or a copy of."""
    yield node
    is_part = node.target is operator.getitem and is_view(node.args[0])
    if is_part or is_view(node) or is_copy(node):
        yield from _lineage(node.args[0])

"""Keeps values in the kernels' layouts from one to the next, and as traced where strides matter.

Inductor chooses channels-last only around its own convolutions. Otherwise it follows the strides
of the graph's fake values, so those are what this pass changes.
"""

import operator

import torch
from torch import Tensor
from torch.fx import Graph, Node

from autotune.torch.compile.builder import PROPOSAL, Builder
from autotune.torch.compile.concatenations import write_into_concatenation
from autotune.torch.compile.copies import needless_copies, skip_copies
from autotune.torch.compile.nodes import (
    REPLACES,
    RESHAPES,
    arguments,
    base,
    evaluate,
    is_view,
    operator_name,
    value,
)
from autotune.torch.compile.operators import CONCATENATE, DENSE, LAUNCH
from autotune.torch.compile.slices import follow_strides
from autotune.torch.compile.strides import are_equal, has_strides, order_of
from autotune.torch_internals import fallbacks, lowerings, tree_leaves

aten = torch.ops.aten

_TAKE_ANY_STRIDES = (operator.getitem, LAUNCH, CONCATENATE, aten.convolution_backward.default)

Twins = dict[Node, list[Node]]
"""For a node, others that have its value in other layouts."""


def propagate_layouts(graph: Graph) -> None:
    readers = [node for node in graph.nodes if _depends_on_strides(node)]
    # The first must keep the order of their axes in memory, and the second their very strides.
    ordered = {base(x) for node in readers for x in node.all_input_nodes}
    pinned = {base(x) for node in readers if not _takes_pitch(node) for x in node.all_input_nodes}
    needless = needless_copies(graph)
    changed: set[Node] = set()
    twins: Twins = {}
    for node in list(graph.nodes):
        if PROPOSAL in node.meta:  # Compiled autograd also brings launches that are settled.
            skip_copies(node, needless)
            follow_strides(node)
            write_into_concatenation(node, ordered)
            _convert_operands(node, twins)
        elif not node.meta.pop(REPLACES, False) and (
            changed.isdisjoint(node.all_input_nodes) or _depends_on_strides(node)
        ):
            continue
        if node.target in RESHAPES:
            node.target = aten.reshape.default
        traced, node.meta["val"] = value(node), evaluate(node)
        if not isinstance(traced, Tensor):
            if isinstance(traced, tuple | list):  # Several are compared as each is picked.
                changed.add(node)
        elif not _has_layout(value(node), traced):
            if node in pinned or (node in ordered and order_of(value(node)) != order_of(traced)):
                twins[_restore(node, traced)] = [node]
            else:
                changed.add(node)


def follow_storage(node: Node) -> None:
    """Make a view's fake value share the storage of its operand's, which may be a new one.

    PyTorch tells from these storages what aliases what. It could otherwise remove a clone that
    keeps a result apart from an input or from another result.
    """
    if (owner := base(node)) is node or not isinstance(value(owner), Tensor):
        return
    storage = value(owner).untyped_storage()
    if all(x.untyped_storage() is storage for x in tree_leaves(value(node))):
        return
    if "unbacked_bindings" in node.meta:  # To evaluate it again would make new symbols.
        x, source = value(node), value(node.all_input_nodes[0])
        node.meta["val"] = source.as_strided(x.shape, x.stride(), x.storage_offset())
    else:
        node.meta["val"] = evaluate(node)


def _has_layout(x: Tensor, traced: Tensor) -> bool:
    offsets = [x.storage_offset()], [traced.storage_offset()]
    return has_strides(x, traced.stride()) and are_equal(*offsets)


def _convert_operands(launch: Node, twins: Twins) -> None:
    """Copies that are in the graph can be fused, batched, or made once by freezing."""
    given, call, inputs = arguments(launch), launch.meta[PROPOSAL].call, []
    for x, operand in zip(given["inputs"], call.inputs.values(), strict=True):
        known = x, *twins.setdefault(x, [])
        fit = next((each for each in known if has_strides(value(each), operand.stride())), None)
        if not fit:
            twins[x].append(fit := Builder(launch)(DENSE, x, operand.order))
        inputs.append(fit)
    launch.update_arg(0, inputs)


def _restore(node: Node, traced: Tensor) -> Node:
    """Give the node's users a copy with the strides that it had."""
    restored = Builder(node, node.next)(DENSE, node, order_of(traced))
    node.replace_all_uses_with(restored, lambda user: user is not restored)
    return restored


def _depends_on_strides(node: Node) -> bool:
    """All may but those that Inductor indexes by itself: outputs, subgraphs, others' kernels."""
    if node.target in _TAKE_ANY_STRIDES or node.target is aten.sym_size.int:
        return False
    name = operator_name(node)
    return (
        getattr(node.target, "namespace", "") not in ("aten", "prims")
        or (not is_view(node) and (node.target in fallbacks or node.target not in lowerings))
        or any(word in name for word in ("stride", "storage", "resize", "set_", "view_as_"))
        or node.target is aten.view.dtype
        or "unbacked_bindings" in node.meta  # To evaluate it again would make new symbols.
    )


def _takes_pitch(node: Node) -> bool:
    """Attention reads q, k and v as slices, and its result follows only the order of their axes."""
    return operator_name(node).startswith("_scaled_dot_product")

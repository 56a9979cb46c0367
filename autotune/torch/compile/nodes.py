"""Reads the nodes of an ATen graph, each of which holds its value as a fake tensor."""

import operator
import re
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node, map_arg

from autotune.torch.compile.operators import LAUNCH
from autotune.torch.compile.strides import are_equal
from autotune.torch_internals import ParamAOTInput, config, defaults_of, is_erased

aten = torch.ops.aten

CAST = torch.ops.prims.convert_element_type.default
RESHAPES = (aten.view.default, aten._unsafe_view.default, aten.reshape.default)
# Autograd saves a value through these, and dropout with a rate of zero leaves a clone.
_COPIES = (aten.alias.default, aten.detach.default, aten.clone.default)
REPLACES = "autotune_replaces"
"""A node with this in its `meta` has the value of the one it replaced, until it is laid out."""


def value(node: Node) -> Any:
    """The node's fake tensor, its symbolic size, or a sequence of them."""
    return node.meta.get("val", node.meta.get("example_value"))


def evaluate(node: Node) -> Any:
    """The node's fake value, from those of its arguments."""
    target: Any = node.target
    return target(*map_arg(node.args, value), **map_arg(node.kwargs, value))


def arguments(node: Node) -> dict[str, Any]:
    """An operator's arguments by name, in order, with the defaults filled in."""
    defaults = defaults_of(node.target)
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def items(node: Node) -> dict[int, Node]:
    """The results that are picked from an operator with several, by their positions."""
    picked: list[Any] = [x for x in node.users if x.target is operator.getitem and x.users]
    return {x.args[1]: x for x in picked}


def is_copy(node: Node) -> bool:
    """Whether it only passes on the memory's contents, as a clone of a lazy conjugate does not."""
    # Diffusers divides by one after each block, and Inductor would spend a pass on that.
    is_by_one = node.target in (aten.mul.Tensor, aten.div.Tensor) and node.args[1:] == (1,)
    if not (is_by_one or node.target in _COPIES):
        return False
    x: Any = map_arg(node.args[0], value)
    return are_alike(x, value(node)) and not (x.is_conj() or x.is_neg())


def readers(node: Node) -> list[Node]:
    """The nodes that read the value or a copy of it."""
    return [x for user in node.users for x in (readers(user) if is_copy(user) else [user])]


def original(node: Any) -> Any:
    """The node whose value this one copies, or else itself."""
    return original(node.args[0]) if isinstance(node, Node) and is_copy(node) else node


def are_alike(x: Any, y: Tensor) -> bool:
    """Whether `x` is a tensor of the shape, dtype and device of `y`."""
    return (
        isinstance(x, Tensor)
        and (x.dtype, x.device) == (y.dtype, y.device)
        and are_equal(x.shape, y.shape)
    )


def is_kernel_result(node: Node) -> bool:
    """Whether some plugin's kernel writes the node's value."""
    return node.target is operator.getitem and node.all_input_nodes[0].target is LAUNCH


def is_pointwise(node: Node) -> bool:
    return node.target is CAST or torch.Tag.pointwise in getattr(node.target, "tags", ())


def is_view(node: Node) -> bool:
    return getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default


def base(node: Node) -> Node:
    """The node that owns the memory of this one's value, or that stands for one that did."""
    source: Any = node.args[0] if node.target is operator.getitem else node
    return base(source.args[0]) if is_view(source) and REPLACES not in node.meta else node


def is_frozen(node: Node) -> bool:
    """Whether it is a parameter that Inductor makes a constant, with all that follows from it."""
    return (
        bool(config.freezing)
        and isinstance(node.meta.get("desc"), ParamAOTInput)
        and not trains(node.graph)
    )


def trains(graph: Graph) -> bool:
    """Whether the graph has a backward pass."""
    return any(x.name.startswith("tangents") for x in graph.find_nodes(op="placeholder"))


def is_in_backward(node: Node) -> bool:
    return node.meta.get("partitioner_tag") == "is_backward"


def operator_name(node: Node) -> str:
    """`relu` for `aten.relu.default`, and nothing for a node that calls no operator."""
    return str(getattr(node.target, "overloadpacket", "")).removeprefix("aten.")


def prune(nodes: Iterable[Node]) -> None:
    """Erase those of the nodes that nothing reads, and then all that only they read."""
    waiting = list(nodes)
    while waiting:
        node = waiting.pop()
        if not (node.users or is_erased(node) or node.is_impure()):
            waiting += node.all_input_nodes
            node.graph.erase_node(node)


def layer_name(node: Node) -> str:
    """The dotted name of the innermost module that made the node, or nothing outside any."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    source = list(stack.values())[-1][0] if stack else ""
    # Dynamo gives an expression, such as `getattr(L['self'].blocks, '0')._modules['conv']`.
    dotted = re.sub(r"""(?:\[|, )(['"])(.*?)\1[])]""", r".\2", source.partition("]")[2])
    return ".".join(x for x in dotted.split(".") if x not in ("", "__dict__", "_modules"))

"""Reads and makes the nodes of an ATen graph, each of which holds its value as a fake tensor."""

import operator
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._inductor.decomposition import select_decomp_table
from torch.fx import Node, map_arg
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

aten = torch.ops.aten

# Autograd saves a value through these, and dropout with a rate of zero leaves a clone.
_COPIES = (aten.alias.default, aten.detach.default, aten.clone.default)
# These tell the partitioner which pass a node is in and whether to recompute it, and name it.
_INHERITED = (
    *("partitioner_tag", "recompute", "ac_graph_id", "custom"),
    *("nn_module_stack", "fwd_nn_module_stack", "stack_trace"),
)


@contextmanager
def rewriting() -> Iterator[None]:
    """The modes in which a pass can work out fake values."""
    fake_mode: Any = detect_fake_mode()
    with fake_mode, enable_python_dispatcher(), torch.no_grad(), torch._C._DisableAutocast():
        yield


class Builder:
    """Inserts nodes that stand for `source`, ahead of the node `before`."""

    def __init__(self, source: Node, before: Node | None = None) -> None:
        self._source, self._before = source, before or source
        self._made: list[Node] = []

    def __call__(self, target: Any, *args: Any, **kwargs: Any) -> Node:
        graph, meta = self._before.graph, self._source.meta
        with graph.inserting_before(self._before):
            node = graph.call_function(target, args, kwargs)
        node.meta = {key: meta[key] for key in _INHERITED if key in meta}
        node.meta["val"] = evaluate(node)
        self._made.append(node)
        return node

    def sizes(self, x: Node, axes: Sequence[int]) -> list[int | Node]:
        """The sizes of some axes, as arguments. A symbolic size needs a node."""
        shape = value(x).shape
        return [
            shape[axis] if isinstance(shape[axis], int) else self(aten.sym_size.int, x, axis)
            for axis in axes
        ]

    def dense(self, x: Node, order: Sequence[int]) -> Node:
        """A copy whose axes lie in memory in this order, the outermost first."""
        moved = self(aten.permute.default, x, list(order))
        copy = self(aten.clone.default, moved, memory_format=torch.contiguous_format)
        return self(aten.permute.default, copy, [order.index(axis) for axis in range(len(order))])

    def inline(self, function: Callable[..., Any], inputs: Sequence[Node]) -> Any:
        """The nodes for what `function` returns, in the operators that Inductor lowers."""
        *steps, output = make_fx(function, select_decomp_table())(*map(value, inputs)).graph.nodes
        made = dict(zip(steps, inputs, strict=False))
        for step in steps[len(inputs) :]:
            args, kwargs = map_arg((step.args, step.kwargs), made.__getitem__)
            made[step] = self(step.target, *args, **kwargs)
        return map_arg(output.args[0], made.__getitem__)

    def discard(self) -> None:
        for node in reversed(self._made):
            node.graph.erase_node(node)


def value(node: Node) -> Any:
    return node.meta.get("val")


def evaluate(node: Node) -> Any:
    """The node's fake value, from those of its arguments."""
    target: Any = node.target
    return target(*map_arg(node.args, value), **map_arg(node.kwargs, value))


def arguments(node: Node) -> dict[str, Any]:
    """An operator's arguments by name, in order, with the defaults filled in."""
    target: Any = node.target
    defaults = {argument.name: argument.default_value for argument in target._schema.arguments}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def items(node: Node) -> dict[int, Node]:
    """The results that are picked from an operator with several, by their positions."""
    picked: list[Any] = [x for x in node.users if x.target is operator.getitem and x.users]
    return {x.args[1]: x for x in picked}


def readers(node: Node) -> list[Node]:
    """The nodes that read the value or a copy of it."""
    return [x for user in node.users for x in (readers(user) if user.target in _COPIES else [user])]


def original(node: Any) -> Any:
    """The node whose value this one copies, or else itself."""
    return original(node.args[0]) if node.target in _COPIES else node


def are_equal(sizes: Sequence[Any], others: Sequence[Any]) -> bool:
    """Whether the sizes are equal in every call of the graph. This adds no guard."""
    return len(sizes) == len(others) and statically_known_true(sym_eq(tuple(sizes), tuple(others)))


def are_alike(x: Any, y: Tensor) -> bool:
    """Whether `x` is a tensor of the shape, dtype and device of `y`."""
    return (
        isinstance(x, Tensor)
        and (x.dtype, x.device) == (y.dtype, y.device)
        and are_equal(x.shape, y.shape)
    )


def is_ours(node: Node) -> bool:
    return getattr(node.target, "namespace", "") == "autotune"


def is_pointwise(node: Node) -> bool:
    is_cast = node.target is torch.ops.prims.convert_element_type.default
    return is_cast or torch.Tag.pointwise in getattr(node.target, "tags", ())


def layer_name(node: Node) -> str:
    """The dotted name of the innermost module that made the node, or nothing outside any."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    source = list(stack.values())[-1][0] if stack else ""
    # Dynamo gives an expression, such as `getattr(L['self'].blocks, '0')._modules['conv']`.
    dotted = re.sub(r"""(?:\._modules\[|, )(['"])(.*?)\1[])]""", r".\2", source)
    return dotted.partition("].")[2]

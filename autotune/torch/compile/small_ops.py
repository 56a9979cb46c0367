"""Gathers the small operations around our kernels into a few launches.

A frozen norm works out a scale and a shift for its layer, and one in training updates three
buffers. Inductor gives each of those a launch, several hundred in a step. It does give one launch
to a foreach operator, and computes that operator's elementwise operands inside it.
"""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from autotune.torch.compile.builder import Builder
from autotune.torch.compile.nodes import is_pointwise, is_view, value
from autotune.torch.compile.operators import LAUNCH
from autotune.torch.compile.strides import are_equal
from autotune.torch_internals import unsupported_output_tensor

aten = torch.ops.aten

_MOST_STEPS = 16


def batch_small_ops(graph: Graph) -> None:
    if launches := graph.find_nodes(op="call_function", target=LAUNCH):
        _batch_vectors(graph, launches)
        _batch_buffer_updates(graph)


def _batch_vectors(graph: Graph, launches: list[Node]) -> None:
    """Compute the kernels' vectors that need only the graph's inputs at its start."""
    recipes = {x: _recipe(x) for launch in launches for x in launch.all_input_nodes}
    vectors = [x for x, steps in recipes.items() if any(map(_computes, steps))]
    if len(vectors) < 2:
        return
    steps = sorted({step for x in vectors for step in recipes[x] if step.op != "placeholder"})
    start = next(node for node in graph.nodes if node.op != "placeholder" and node not in steps)
    for step in steps:
        if start < step:
            start.prepend(step)
    for node, copy in zip(vectors, _copy_together(vectors, vectors, start), strict=True):
        node.replace_all_uses_with(copy, lambda user: user.target is LAUNCH)


def _recipe(vector: Node) -> list[Node]:
    """The elementwise steps from the graph's inputs to a vector. With others, it is empty."""
    x, steps = value(vector), [vector]
    if not (isinstance(x, Tensor) and x.dim() == 1):
        return []
    for step in steps:
        is_known = step.op in ("placeholder", "get_attr") or _computes(step) or is_view(step)
        if not (is_known and isinstance(value(step), Tensor) and len(steps) <= _MOST_STEPS):
            return []
        if not are_equal([value(step).numel()], x.shape):
            return []
        steps += step.all_input_nodes
    return steps


def _computes(node: Node) -> bool:
    return is_pointwise(node) or node.target is aten.full.default


def _batch_buffer_updates(graph: Graph) -> None:
    """Inductor makes the copy in place, and then drops the `copy_` nodes."""
    writes: list[Any] = graph.find_nodes(op="call_function", target=aten.copy_.default)
    writes = [write for write in writes if _is_independent_update(write)]
    if len(writes) < 2:
        return
    end = graph.output_node()
    buffers, updated = ([write.args[n] for write in writes] for n in range(2))
    for write, copy in zip(writes, _copy_together(buffers, updated, end), strict=True):
        write.update_arg(1, copy)
        end.prepend(write)


def _is_independent_update(write: Any) -> bool:
    """Whether a vector's old elements lead to its own new ones alone, so that no write races."""
    buffer, updated = write.args[:2]
    if buffer.op != "placeholder" or value(buffer).dim() > 1 or write.users:
        return False
    readers = [user for user in buffer.users if user is not write]
    while len(readers) == 1 and is_pointwise(readers[0]):
        if readers[0] is updated:
            return [*updated.users] == [write] and not unsupported_output_tensor(value(buffer))
        readers = [*readers[0].users]
    return False


def _copy_together(targets: Sequence[Node], sources: Sequence[Node], before: Node) -> list[Node]:
    """The sources' values from one launch. The targets give only their dtypes and layouts."""
    build = Builder(sources[0], before)
    copies = build(aten._foreach_copy.default, list(targets), list(sources))
    return [build(operator.getitem, copies, n) for n in range(len(sources))]

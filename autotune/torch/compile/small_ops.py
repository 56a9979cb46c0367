"""Gathers the small operations around our kernels into a few launches.

Training casts each weight and its gradient, and updates three buffers for each batch norm. Inductor
gives each of those a launch, several hundred in a step. It does give one launch to a foreach
operator, and computes that operator's elementwise operands inside it.
"""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._inductor.lowering import unsupported_output_tensor
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from autotune.torch.compile.nodes import Builder, arguments, is_ours, is_pointwise, rewriting, value
from autotune.torch.ops import conv

aten, prims = torch.ops.aten, torch.ops.prims

_PARAMETERS = ("weight", "bias", "mean", "var", "scale", "shift")
_CASTS_AND_FILLS = (prims.convert_element_type.default, aten.clone.default, aten.full.default)
_VIEWS = (aten.permute.default, aten.reshape.default, aten.unsqueeze.default)
_CHAIN_OPS = (*_CASTS_AND_FILLS, *_VIEWS)
# A launch is nothing beside the time of a larger tensor, and holding all of them would cost memory.
_MOST_ELEMENTS = 2**22


def batch_small_ops(graph: Graph) -> None:
    """The graph is for one pass, since a joint graph does not yet say what each pass computes."""
    calls = [node for node in graph.nodes if is_ours(node)]
    if calls:
        with rewriting():
            _batch_parameters(graph, calls)
            _batch_weight_gradients(graph.output_node())
            _batch_buffer_updates(graph)


def _batch_parameters(graph: Graph, calls: list[Node]) -> None:
    """Prepare the kernels' parameters at the start of the graph."""
    operands = (arguments(call).get(name) for call in calls for name in _PARAMETERS)
    chains = {x: _chain(x) for x in operands if x and _is_prepared_parameter(x)}
    if len(chains) < 2:
        return
    steps = dict.fromkeys(x for chain in chains.values() for x in chain if x.op != "placeholder")
    start = next(node for node in graph.nodes if node.op != "placeholder" and node not in steps)
    for step in steps:
        if start < step:
            start.prepend(step)
    for node, copy in zip(chains, _copy_together([*chains], [*chains], start), strict=True):
        node.replace_all_uses_with(copy, _is_kernel_or_output)


def _is_prepared_parameter(node: Node) -> bool:
    """It is also an output where the backward pass needs it."""
    chain = _chain(node)
    return (
        _is_small_op(chain) and _is_fixed(chain[0]) and all(map(_is_kernel_or_output, node.users))
    )


def _is_kernel_or_output(node: Node) -> bool:
    return is_ours(node) or node.op == "output"


def _batch_weight_gradients(output: Node) -> None:
    """Cast the gradients at the end of the graph."""
    chains = {x: _chain(x) for x in output.all_input_nodes if len(x.users) == 1}
    ops = conv.backward_weight.values()
    gradients = [x for x, chain in chains.items() if _is_small_op(chain) and chain[0].target in ops]
    if len(gradients) > 1:
        for node, copy in zip(gradients, _copy_together(gradients, gradients, output), strict=True):
            output.replace_input_with(node, copy)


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


def _chain(node: Node) -> list[Node]:
    """The casts, copies and views that end in this node, after the node that they start from."""
    if node.target in _CHAIN_OPS and len(node.all_input_nodes) == 1:
        return [*_chain(node.all_input_nodes[0]), node]
    return [node]


def _is_small_op(chain: list[Node]) -> bool:
    """Whether the chain costs a launch for little work, and nothing else holds a view of it."""
    steps = [node for node in chain if node.target in _CHAIN_OPS]
    if all(node.target in _VIEWS for node in steps) or any(len(x.users) > 1 for x in steps[:-1]):
        return False
    return statically_known_true(value(chain[-1]).numel() <= _MOST_ELEMENTS)


def _is_fixed(node: Node) -> bool:
    """Whether the node has its tensor from the start of the graph."""
    is_source = node.op in ("placeholder", "get_attr") or node.target is aten.full.default
    return is_source and not node.all_input_nodes and isinstance(value(node), Tensor)

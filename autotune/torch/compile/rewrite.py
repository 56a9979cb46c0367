"""The pass over one ATen graph: an inference graph, or the forward and backward passes together."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import Graph, Node

from autotune.torch.compile import convolutions, norms, pools
from autotune.torch.compile.concatenations import reuse_prefixes
from autotune.torch.compile.decompositions import decompose_the_rest
from autotune.torch.compile.explanation import Row
from autotune.torch.compile.layers import Match
from autotune.torch.compile.layout import propagate_channels_last
from autotune.torch.compile.nodes import layer_name, rewriting
from autotune.torch.compile.placement import Placement
from autotune.torch.fusion import operator_name

_PATTERNS: dict[Any, Callable[[Node], Iterator[Match]]] = {
    **convolutions.PATTERNS,
    **norms.PATTERNS,
    **pools.PATTERNS,
    torch.ops.prims._low_memory_max_pool_with_offsets.default: pools.with_indices,
}


def rewrite(graph: Graph, placement: Placement) -> list[Row]:
    with rewriting():
        graph.eliminate_dead_code()  # An unused result would end a chain.
        rows = [
            row
            for node in list(graph.nodes)
            if node.target in _PATTERNS
            for match in _PATTERNS[node.target](node)
            for row in _place(node, match, placement)
        ]
        graph.eliminate_dead_code()
        decompose_the_rest(graph)
        graph.eliminate_dead_code()
        reuse_prefixes(graph)
        propagate_channels_last(graph)
    return rows


def _place(node: Node, match: Match, placement: Placement) -> list[Row]:
    name, op = layer_name(node), operator_name(node)
    if isinstance(match, str):
        return [Row(name, op, match)]
    rows = []
    for layer in match.passes:
        choice = placement.choose(layer)
        if isinstance(choice, str):
            for each in reversed(match.passes):
                each.builder.discard()
            return [Row(name, op, choice)]
        rows.append(Row(name, choice.op, choice.reason, layer.fused, choice.config, choice.origin))
    for layer in match.passes:
        layer.apply()
    return rows

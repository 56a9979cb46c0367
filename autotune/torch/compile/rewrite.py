"""The pass over one ATen graph: an inference graph, or the forward and backward passes together."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch.fx import Graph, Node

from autotune.torch.compile import convolutions, pools
from autotune.torch.compile.concatenations import reuse_prefixes
from autotune.torch.compile.decompositions import decompose_the_rest
from autotune.torch.compile.explanation import Row
from autotune.torch.compile.layers import Match
from autotune.torch.compile.layout import propagate_channels_last
from autotune.torch.compile.nodes import layer_name
from autotune.torch.compile.placement import Placement
from autotune.torch.fusion import operator_name

_PATTERNS: dict[Any, Callable[[Node], Iterator[Match]]] = {
    **convolutions.PATTERNS,
    **pools.PATTERNS,
    torch.ops.prims._low_memory_max_pool_with_offsets.default: pools.with_indices,
}


def rewrite(graph: Graph, placement: Placement) -> list[Row]:
    fake_mode: Any = detect_fake_mode()
    with fake_mode, enable_python_dispatcher(), torch.no_grad(), torch._C._DisableAutocast():
        graph.eliminate_dead_code()  # An unused result would end a chain.
        rows = [
            _place(node, match, placement)
            for node in list(graph.nodes)
            if node.target in _PATTERNS
            for match in _PATTERNS[node.target](node)
        ]
        decompose_the_rest(graph)
        graph.eliminate_dead_code()
        reuse_prefixes(graph)
        propagate_channels_last(graph)
    return rows


def _place(node: Node, match: Match, placement: Placement) -> Row:
    name, op = layer_name(node), operator_name(node)
    if isinstance(match, str):
        return Row(name, op, match)
    choice = placement.choose(match)
    if isinstance(choice, str):
        match.builder.discard()
        return Row(name, op, choice)
    match.apply()
    return Row(name, choice.op, choice.reason, match.fused, choice.config, choice.origin)

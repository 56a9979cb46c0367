"""Patterns for pools. PyTorch writes a pool over one axis as a pool over two."""

import operator
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch.fx import Node

from autotune.torch.compile.layers import Match, Replacement
from autotune.torch.compile.nodes import Builder, arguments, is_ours, layer_name, value
from autotune.torch.ops import pool

aten = torch.ops.aten


def window(op: Any, rank: int, node: Node) -> Iterator[Match]:
    """A sliding or adaptive pool, whose options are in the order that `op` takes them."""
    options = arguments(node)
    x, build = options.pop("self"), Builder(node)
    if "stride" in options:
        options["stride"] = options["stride"] or options["kernel_size"]
    peer: Any = node.target, node.args
    if value(x).dim() != rank + 2:
        yield "its input has no batch axis"
    elif not isinstance(value(node), tuple | list):
        call = build(op, x, *options.values(), layer=layer_name(node))
        yield Replacement(build, call, call, [node], peer)
    elif [user.args[1:] for user in node.users] != [(0,)]:
        yield from with_indices(node)
    else:
        call = build(op, x, False, *options.values(), layer=layer_name(node))
        yield Replacement(build, call, build(operator.getitem, call, 0), [node, *node.users], peer)


def with_indices(node: Node) -> Iterator[Match]:
    yield "its indices are used"


def mean(node: Node) -> Iterator[Match]:
    """A global pool of a kernel's result. Inductor fuses any other mean with its producer."""
    x, axes, keeps_axes, dtype = arguments(node).values()
    count = value(x).dim()
    is_global = axes and count > 2 and sorted(a % count for a in axes) == list(range(2, count))
    if is_global and dtype is None and is_ours(x):
        build, op = Builder(node), pool.adaptive_avg_pool[count - 2]
        call = build(op, x, [1] * (count - 2), layer=layer_name(node))
        result = call if keeps_axes else build(aten.squeeze.dims, call, list(range(2, count)))
        yield Replacement(build, call, result, [node], (aten.mean.dim, node.args))


PATTERNS: dict[Any, Any] = {
    getattr(aten, name.format(rank)).default: partial(window, ops[rank], rank)
    for name, ops in {
        "max_pool{}d_with_indices": pool.max_pool,
        "avg_pool{}d": pool.avg_pool,
        "adaptive_max_pool{}d": pool.adaptive_max_pool,
        "_adaptive_avg_pool{}d": pool.adaptive_avg_pool,
    }.items()
    for rank in (2, 3)
}
PATTERNS[aten.mean.dim] = mean

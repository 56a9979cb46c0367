"""Patterns for pools. PyTorch writes a pool over one axis as a pool over two."""

import operator
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch.fx import Node

from autotune.torch.compile.layers import Match, Replacement
from autotune.torch.compile.nodes import (
    Builder,
    arguments,
    is_ours,
    items,
    layer_name,
    readers,
    value,
)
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
    elif gradient := _only_gradient(node):
        yield _with_gradient(node, gradient, x, [*options.values()])
    elif [*items(node)] != [0]:
        yield from with_indices(node)
    else:
        call = build(op, x, False, *options.values(), layer=layer_name(node))
        yield Replacement(build, call, build(operator.getitem, call, 0), [node, *node.users], peer)


def _only_gradient(node: Node) -> Node | None:
    """The pool's backward pass, if nothing else reads the indices, which are narrower in ours."""
    results = items(node)
    users = readers(results[1]) if results.keys() == {0, 1} else []
    is_only = [user.target for user in users] == [aten.max_pool2d_with_indices_backward.default]
    return users[0] if is_only else None


def _with_gradient(node: Node, gradient: Node, x: Node, window: list[Any]) -> Replacement:
    name, build, later = layer_name(node), Builder(node), Builder(gradient)
    call = build(pool.max_pool[2], x, True, *window, layer=name)
    y, indices = (build(operator.getitem, call, n) for n in range(2))
    # The sizes are read in the forward pass, or `x` would be kept for them.
    operands = gradient.args[0], indices, build.sizes(x, (2, 3))
    grad_x = later(pool.max_pool2d_backward, *operands, *window, layer=name)
    peers: Any = (node.target, node.args), (gradient.target, gradient.args)
    backward = Replacement(later, grad_x, grad_x, [gradient], peers[1])
    return Replacement(build, call, y, [items(node)[0]], peers[0], backward=backward)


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

"""Patterns for pools and their gradients. PyTorch writes a pool over one axis as one over two."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from autotune.plugins.pool import calls
from autotune.torch.patterns import (
    Builder,
    Match,
    Patterns,
    are_alike,
    arguments,
    is_kernel_result,
    items,
    readers,
    value,
)

aten = torch.ops.aten

_WINDOW = "kernel_size", "stride", "padding", "ceil_mode"
_MAX_WINDOW = "dilation", *_WINDOW
_AVERAGE_WINDOW = "count_include_pad", "divisor_override", *_WINDOW


@dataclass(frozen=True)
class _Pool:
    rank: int
    forward: Callable[..., Any]
    backward: Callable[..., Any]
    window: Sequence[str] = ()
    """The options, in the order in which both functions take them. An adaptive pool has none."""

    def options(self, node: Node) -> list[Any]:
        given = arguments(node)
        if self.window:
            given["stride"] = given["stride"] or given["kernel_size"]
        return [given[name] for name in self.window]

    def launch(
        self,
        build: Builder,
        function: Any,
        arrays: Sequence[Any],
        *options: Any,
        like: list[Tensor],
    ) -> list[Node]:
        """A pool also takes an image without a batch axis."""
        if is_single := like[0].dim() == self.rank + 1:
            arrays = [build(aten.unsqueeze.default, x, 0) for x in arrays]
            like = [x.unsqueeze(0) for x in like]
        call = function, *arrays, self.rank, *options
        made = build.launch(*call, results=like, channels_last=True)
        return [build(aten.squeeze.dim, x, 0) for x in made] if is_single else made

    def size(self, x: Tensor) -> Sequence[Any]:
        return x.shape[-self.rank :]


def average(pool: _Pool, node: Node) -> Iterator[Match]:
    options = pool.options(node) or [pool.size(value(node))]
    (y,) = pool.launch(Builder(node), pool.forward, node.args[:1], *options, like=[value(node)])
    yield {node: y}


def average_gradient(pool: _Pool, node: Node) -> Iterator[Match]:
    yield {node: _gradient(pool, node)}


def maximum(pool: _Pool, backward: Any, node: Node) -> Iterator[Match]:
    """The gradient goes with the pool, since our indices are narrower than PyTorch's."""
    results, y, window = items(node), value(node)[0], pool.options(node)
    gradients = readers(results[1]) if 1 in results else []
    if 0 not in results or not all(_is_gradient(pool, node, backward, x) for x in gradients):
        yield "its indices are used"
        return
    if window and max(window[0]) > 1 and max(window[3]) > 0 and _is_dynamic(pool.size(y)):
        yield "at some sizes a window could lie wholly in the padding"
        return
    like = [y, *([torch.empty_like(y, dtype=torch.int32)] if gradients else [])]
    options = (bool(gradients), *window) if window else (pool.size(y), bool(gradients))
    made, *indices = pool.launch(Builder(node), pool.forward, node.args[:1], *options, like=like)
    yield {results[0]: made} | {x: _gradient(pool, x, *indices) for x in gradients}


def _is_gradient(pool: _Pool, forward: Node, backward: Any, node: Node) -> bool:
    x: Any = forward.args[0]
    is_alike = node.target is backward and are_alike(value(node), value(x))
    return is_alike and pool.options(node) == pool.options(forward)


def _gradient(pool: _Pool, node: Node, *indices: Node) -> Node:
    """It needs only the input's size, so the input is not kept for it."""
    arrays, options = (node.args[0], *indices), (pool.size(value(node)), *pool.options(node))
    (made,) = pool.launch(Builder(node), pool.backward, arrays, *options, like=[value(node)])
    return made


def _is_dynamic(sizes: Sequence[Any]) -> bool:
    return not all(isinstance(size, int) for size in sizes)


def mean(node: Node) -> Iterator[Match]:
    """A global pool of a kernel's result. Inductor fuses any other mean with its producer."""
    x, axes, keeps_axes, dtype = arguments(node).values()
    like = value(x)
    plane = list(range(2, like.dim()))
    is_global = axes and 1 <= len(plane) <= 3 and sorted(a % like.dim() for a in axes) == plane
    if is_global and dtype is None and is_kernel_result(x):
        build, ones = Builder(node), [1] * len(plane)
        pooled = like.new_empty((*like.shape[:2], *ones))
        call = calls.adaptive_avg_pool, x, len(plane), ones
        (y,) = build.launch(*call, results=[pooled], channels_last=True)
        yield {node: y if keeps_axes else build(aten.squeeze.dims, y, plane)}


def _patterns() -> Patterns:
    matchers: dict[Any, Any] = {aten.mean.dim: mean}
    kept = set()
    for rank in (2, 3):
        averages = {
            "avg_pool": _Pool(rank, calls.avg_pool, calls.avg_pool_backward, _AVERAGE_WINDOW),
            "_adaptive_avg_pool": _Pool(
                rank, calls.adaptive_avg_pool, calls.adaptive_avg_pool_backward
            ),
        }
        for name, pool in averages.items():
            forward, backward = _operators(f"{name}{rank}d")
            matchers |= {forward: partial(average, pool), backward: partial(average_gradient, pool)}
        maxima = {
            "max_pool{}d_with_indices": _Pool(
                rank, calls.max_pool, calls.max_pool_backward, _MAX_WINDOW
            ),
            "adaptive_max_pool{}d": _Pool(
                rank, calls.adaptive_max_pool, calls.adaptive_max_pool_backward
            ),
        }
        for name, pool in maxima.items():
            forward, backward = _operators(name.format(rank))
            matchers[forward] = partial(maximum, pool, backward)
            kept.add(backward)
    return Patterns(matchers, keep_whole=kept)


def _operators(name: str) -> tuple[Any, Any]:
    return getattr(aten, name).default, getattr(aten, f"{name}_backward").default


PATTERNS = _patterns()

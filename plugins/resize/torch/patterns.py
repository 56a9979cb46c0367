"""Patterns for `interpolate` and its gradient."""

import inspect
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

from autotune.plugins.resize import calls
from autotune.plugins.resize.problems import MODES
from autotune.plugins.resize.torch import operators
from autotune.plugins.resize.torch.folding import fold_into_convolution
from autotune.torch.patterns import (
    Builder,
    Match,
    Patterns,
    are_equal,
    is_kernel_result,
    is_pointwise,
    value,
)

aten = torch.ops.aten

_CARRY_A_LAYOUT = (aten.cat.default, aten.slice.Tensor, aten.clone.default, aten.alias.default)
_FURTHEST = 4  # A convolution is looked for this many steps away.


def keep_whole(node: Node) -> Node | None:
    bound = inspect.signature(functional.interpolate).bind(*node.args, **node.kwargs)
    bound.apply_defaults()
    x, size, factors, mode, corners, recomputes, antialias = bound.arguments.values()
    like, y = value(x), value(node)
    size, factors = (_per_axis(each, like.dim() - 2) for each in (size, factors))
    if mode not in MODES or not like.is_floating_point() or like.device.type not in ("cpu", "cuda"):
        return None
    is_sized = all(isinstance(value(n), int | torch.SymInt) for n in size if isinstance(n, Node))
    if not is_sized or any(isinstance(factor, Node) for factor in factors):
        return None
    is_doubled = are_equal([2 * n for n in like.shape[2:]], y.shape[2:])
    if mode.startswith("nearest") and not (y.requires_grad or is_doubled):
        return None  # Inductor fuses a gather as it is.
    if y.dtype != like.dtype:  # Autocast has widened it.
        x = node.graph.call_method("to", (x, y.dtype))
    options = list(map(float, factors)), mode, bool(corners), bool(antialias), bool(recomputes)
    return node.graph.call_function(operators.FORWARD, (x, size, *options))


def forward(node: Any) -> Iterator[Match]:
    x, _, factors, mode, corners, antialias, recomputes = node.args
    size, wanted = value(x).shape[2:], value(node).shape[2:]
    # At other factors, Inductor could round to another pixel than the one that our gradient has.
    is_exact = all(map(_is_doubled, size, wanted)) and all(f % 1 == 0 for f in factors)
    if mode.startswith("nearest") and is_exact:
        is_folded = fold_into_convolution(node)
        yield (
            "the next convolution takes it in"
            if is_folded
            else "Inductor fuses it with its neighbours"
        )
        return
    sizes = (None, factors) if factors and not recomputes else (wanted, None)
    yield _resized(node, calls.forward, *sizes, mode, corners or None, antialias)


def backward(node: Any) -> Iterator[Match]:
    _, _, factors, mode, corners, antialias = node.args
    size = value(node).shape[2:]
    yield _resized(node, calls.backward, size, factors or None, mode, corners or None, antialias)


def _resized(node: Any, function: Any, size: Any, factors: Any, *rest: Any) -> Match:
    build, x, y = Builder(node), node.args[0], value(node)
    options = size, factors, *rest
    if are_equal(value(x).shape, y.shape) and all(factor == 1 for factor in factors or ()):
        return {node: build(aten.clone.default, x)}
    if _suits_channels_last(node):
        (made,) = build.launch(function, x, *options, results=[y], channels_last=True)
        return {node: made}
    # Each plane of a channels-first tensor is an image of one channel, so nothing is transposed.
    planes = build.inline(lambda x: x.flatten(0, 1).unsqueeze(-1), x)
    like = y.new_empty((y.shape[0] * y.shape[1], *y.shape[2:], 1))
    (made,) = build.launch(function, planes, *options, results=[like])
    return {node: build.inline(lambda y, x: y.view(*x.shape[:2], *y.shape[1:-1]), made, x)}


def _suits_channels_last(node: Any) -> bool:
    """The larger tensor decides, since the other is the cheaper to transpose."""
    x, y = value(node.args[0]), value(node)
    if node.target is operators.BACKWARD or statically_known_true(x.numel() > y.numel()):
        sources = node.args[:1], operator.attrgetter("all_input_nodes")
        return operators.is_channels_last(x) or _reaches(*sources, is_kernel_result)
    readers = node.users, operator.attrgetter("users")
    return operators.is_channels_last(y) or _reaches(*readers, _is_convolution)


def _is_convolution(node: Node) -> bool:
    return node.target is aten.convolution.default


def _reaches(
    nodes: Iterable[Node], step: Callable[[Node], Iterable[Node]], is_goal: Callable[[Node], bool]
) -> bool:
    for _ in range(_FURTHEST):
        if any(map(is_goal, nodes)):
            return True
        passing = [x for x in nodes if is_pointwise(x) or x.target in _CARRY_A_LAYOUT]
        nodes = {neighbour for x in passing for neighbour in step(x)}
    return False


def _is_doubled(size: Any, wanted: Any) -> bool:
    return any(are_equal([size * factor], [wanted]) for factor in (1, 2, 4, 8, 16))


def _per_axis(given: Any, rank: int) -> list[Any]:
    if isinstance(given, Node) and isinstance(value(given), tuple | list):  # a slice of a shape
        return [_item(given, axis) for axis in range(rank)]
    return (
        list(given) if isinstance(given, list | tuple) else [] if given is None else [given] * rank
    )


def _item(sequence: Node, position: int) -> Node:
    item = sequence.graph.call_function(operator.getitem, (sequence, position))
    item.meta["val"] = value(sequence)[position]
    return item


PATTERNS = Patterns(
    {operators.FORWARD: forward, operators.BACKWARD: backward},
    decompositions={operators.FORWARD: operators.forward, operators.BACKWARD: operators.backward},
    substitutes={functional.interpolate: keep_whole},
)

"""Patterns for `mm`, `addmm` and `bmm`, with the epilogues that follow them."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from autotune.plugins.common.torch.epilogue import FROZEN_NORM, Epilogue, match_epilogue
from autotune.plugins.common.torch.precision import matmul_allows_tf32, tf32_option
from autotune.plugins.matmul import calls
from autotune.plugins.matmul.torch.attention import is_attention, mask_rows_afterwards
from autotune.plugins.matmul.torch.gain import doubt
from autotune.torch.patterns import (
    ACTIVATIONS,
    RESHAPES,
    Builder,
    Match,
    Patterns,
    are_alike,
    are_equal,
    is_frozen,
    only_user,
    value,
)

aten = torch.ops.aten


class _Product(NamedTuple):
    a: Node
    b: Node
    bias: Node | None = None
    residual: Node | None = None


def product(node: Node) -> Iterator[Match]:
    if not value(node).dtype.is_floating_point:
        return
    if node.target is aten.bmm.default and is_attention(node):
        yield "it is part of an attention, which PyTorch fuses"
    elif not (given := _operands(node)):
        yield "it scales its terms, or adds neither a bias nor a whole matrix"
    elif len(siblings := _siblings(node, given)) > 1:
        yield _side_by_side(siblings)
    else:
        yield _fused(node, given, *_epilogue(node, given))


def _operands(node: Node) -> _Product | None:
    args: Any = node.args
    *addends, a, b = args
    if not addends:
        return _Product(a, b)
    (addend,), y = addends, value(node)
    if any(factor != 1 for factor in node.kwargs.values()):
        return None
    if are_equal(value(addend).shape, y.shape[1:]):
        return _Product(a, b, bias=addend)
    return _Product(a, b, residual=addend) if are_alike(value(addend), y) else None


def _epilogue(node: Node, given: _Product) -> tuple[list[Any], Epilogue]:
    """The views of the product, as a linear layer makes them, and the steps after those."""
    chain, columns = [node], value(node).shape[-1:]
    while (view := only_user(*chain)) and view.target in RESHAPES:
        chain.append(view)
    shape = value(chain[-1]).shape
    axis = len(shape) - 1 if are_equal(shape[-1:], columns) else None
    if (turned := only_user(*chain)) and turned.target is aten.permute.default:
        chain.append(turned)
        axis = None if axis is None else _axes(turned).index(axis)
    found = match_epilogue(*chain, channel_axis=axis)
    if node.target is aten.bmm.default and (found.norm or found.scale):
        found = match_epilogue(*chain, channel_axis=None)
    # The kernel adds a residual last, so only an activation can follow that of `addmm`.
    can_follow = not given.residual or found.steps == [found.activation]
    return (chain[1:], found) if found.steps and can_follow else ([], Epilogue([node]))


def _axes(permute: Any) -> list[int]:
    return [axis % len(permute.args[1]) for axis in permute.args[1]]


def _fused(node: Node, given: _Product, views: list[Any], found: Epilogue) -> Match:
    build, steps = Builder(node, found.last), found.steps
    fused = ["bias"] * bool(given.bias) + ["residual"] * bool(given.residual) + steps
    if found.shift and not (found.scale or given.bias):
        given = given._replace(bias=build(aten.reshape.default, found.shift, [-1]))
        found.shift = None
    if residual := found.residual:
        if views and views[-1].target is aten.permute.default:
            axes = _axes(views[-1])
            residual = build(aten.permute.default, residual, sorted(axes, key=axes.__getitem__))
        rows = (_size(build, given.a, axis) for axis in range(value(node).dim() - 1))
        shape = [*rows, _size(build, given.b, value(node).dim() - 1)]
        given = given._replace(residual=build(aten.reshape.default, residual, shape))
    result = _launch(build, given, found, value(node), fused, saves_pass=bool(steps))
    return found.replacements(build, result)


def _size(build: Builder, x: Node, axis: int) -> int | Node:
    size = value(x).shape[axis]
    return size if isinstance(size, int) else build(aten.sym_size.int, x, axis)


def _launch(
    build: Builder, given: _Product, found: Epilogue, y: Any, fused: list[str], *, saves_pass: bool
) -> Node:
    norm, scalars = found.norm_and_scalars(build)
    if norm:
        given = given._replace(b=build(aten.permute.default, given.b, [1, 0]))
    (result,) = build.launch(
        *(calls.linear_with_norm if norm else calls.matmul, *norm, *given),
        *(found.activation, found.residual_last, tf32_option(y, matmul_allows_tf32)),
        results=[y.new_empty(y.shape)],
        scalars=scalars,
        fused=fused,
        needs_race=True,
        doubt=partial(doubt, saves_pass=saves_pass),
    )
    return result


def _siblings(node: Node, given: _Product) -> dict[Node, _Product]:
    """The frozen layers with no epilogue that read this one's rows, such as q, k and v."""
    if node.target is aten.bmm.default or not _can_join(node, given):
        return {}
    source: Any = given.a.args[0] if given.a.target in RESHAPES else given.a
    rows = [source, *(x for x in source.users if x.target in RESHAPES)]
    layers = sorted({x for each in rows for x in each.users if x.target is node.target})
    found = {x: other for x in layers if x >= node and (other := _operands(x))}
    return {
        x: other
        for x, other in found.items()
        if other.a in rows and are_alike(value(other.a), value(given.a)) and _can_join(x, other)
    }


def _can_join(node: Node, given: _Product) -> bool:
    return (
        given.b.target is aten.permute.default
        and _axes(given.b) == [1, 0]
        and all(is_frozen(x) for x in (*given.b.all_input_nodes, *filter(None, [given.bias])))
        and value(node).shape[1] * value(node).itemsize % 16 == 0
        and not (given.residual or _epilogue(node, given)[1].steps)
    )


def _side_by_side(layers: dict[Node, _Product]) -> Match:
    """One product for all of them. Freezing joins the weights once."""
    first, given = next(iter(layers.items()))
    build = Builder(first)
    weight = build(aten.cat.default, [x.b.args[0] for x in layers.values()])
    bias = given.bias and build(aten.cat.default, [x.bias for x in layers.values()])
    joined = _Product(given.a, build(aten.permute.default, weight, [1, 0]), bias)
    y = value(first).new_empty(value(first).shape[0], len(value(weight)))
    fused = ["bias"] * bool(bias) + [f"{len(layers)} layers"]
    result = _launch(build, joined, Epilogue([first]), y, fused, saves_pass=False)
    edges = itertools.accumulate((value(x).shape[1] for x in layers), initial=0)
    spans = zip(layers, itertools.pairwise(edges), strict=True)
    return {x: build(aten.slice.Tensor, result, 1, *span) for x, span in spans}


PATTERNS = Patterns(
    dict.fromkeys([aten.mm.default, aten.addmm.default, aten.bmm.default], product),
    keep_whole={FROZEN_NORM, *ACTIVATIONS},
    substitutes={torch.nn.functional.scaled_dot_product_attention: mask_rows_afterwards},
)

"""Spares concatenations their copies: kernels write into them, and long ones share a prefix."""

import itertools
import operator
from collections.abc import Container, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Graph, Node

from autotune.contract import WIDEST_ALIGNMENT
from autotune.torch.compile.builder import PROPOSAL, Builder
from autotune.torch.compile.chains import share_a_checkpoint
from autotune.torch.compile.nodes import (
    arguments,
    is_copy,
    is_in_backward,
    is_kernel_result,
    is_pointwise,
    is_view,
    items,
    trains,
    value,
)
from autotune.torch.compile.operators import CONCATENATE, DENSE, LAUNCH
from autotune.torch.compile.slices import change_call
from autotune.torch.compile.strides import dense_strides

aten = torch.ops.aten

_CONCATENATIONS = (aten.cat.default, CONCATENATE)
_SPLITS = (aten.split.Tensor, aten.split_with_sizes.default)

# Inductor reads a few tensors straight into the kernel that uses their concatenation. Given more
# than eight, it first copies each of them into every concatenation that holds it.
_MOST_INPUTS = 5
_MOST_GROWTH = 2


def reuse_prefixes(graph: Graph) -> None:
    """Have a long concatenation start from an earlier one, of which only a few are then stored.

    One that a kernel reads is stored in any case.
    """
    stored: dict[tuple[object, ...], Node] = {}
    for node in graph.find_nodes(op="call_function", target=aten.cat.default):
        tensors, axis = arguments(node).values()
        key = (axis, value(node).dtype, *tensors)
        for end in range(len(key) - 1, 2, -1):
            if prefix := stored.get(key[:end]):
                node.update_arg(0, tensors := [prefix, *key[end:]])
                break
        if len(tensors) >= _MOST_INPUTS or _feeds_kernel(node):
            stored[key] = node


def rejoin_splits(graph: Graph) -> None:
    """Put a kernel's result in the place of all its parts, where they are joined again in order."""
    for node in graph.find_nodes(op="call_function", target=aten.cat.default):
        tensors, axis = arguments(node).values()
        tensors = [*tensors]
        for at in reversed(range(len(tensors))):
            if split := _split_of(tensors[at]):
                whole, _, along = arguments(split).values()
                end = at + len(value(split))
                is_along = is_kernel_result(whole) and (axis - along) % value(whole).dim() == 0
                if is_along and _are_its_parts(tensors[at:end], split):
                    tensors[at:end] = [whole]
        node.update_arg(0, tensors)


def _split_of(part: Any) -> Any:
    return (
        part.args[0] if part.target is operator.getitem and part.args[0].target in _SPLITS else None
    )


def _are_its_parts(tensors: list[Node], split: Node) -> bool:
    """After a step in place, PyTorch makes the same split again for each reader."""
    found = [(each := _split_of(x)) and (arguments(each), x.args[1]) for x in tensors]
    return found == [(arguments(split), n) for n in range(len(value(split)))]


def write_into_concatenation(launch: Node, ordered: Container[Node]) -> None:
    """Give the launch's result the strides of its place in a concatenation that a kernel reads.

    The values in `ordered` must keep their layouts.
    """
    proposal = launch.meta[PROPOSAL]
    piece, (first, *others) = items(launch).get(0), proposal.call.results
    if "out" not in proposal.call.function.strided or not piece or piece in ordered:
        return
    if not (wholes := [*_wholes_around(piece, first.order, ordered)]):
        return
    axis, shape = first.order[-1], [*value(wholes[-1]).shape]
    shape[axis] = arguments(wholes[-1]).get("width", shape[axis])
    sliced = replace(first, strides=tuple(dense_strides(shape, first.order)))
    if not change_call(launch, replace(proposal.call, results=(sliced, *others))):
        return
    launch.meta[PROPOSAL] = replace(launch.meta[PROPOSAL], fused=(*proposal.fused, "cat"))
    for part, whole in itertools.pairwise([piece, *wholes]):
        given = arguments(whole)
        placed = [*given.get("placed", ()), given["tensors"].index(part)]
        whole.target, whole.kwargs = CONCATENATE, {}
        whole.args = given["tensors"], axis, first.order, placed, shape[axis]


def _wholes_around(piece: Node, order: list[int], ordered: Container[Node]) -> Iterator[Node]:
    """The concatenation that has a place for the piece, then the one for that, and so on.

    DenseNet's layers thus share one tensor. The list ends at one that a kernel already writes
    into, since that has settled its strides. In training, each would be saved on its own.
    """
    places = (x for x in piece.users if x not in ordered and _has_place(x, piece, order))
    if not (whole := next(places, None)):
        return
    # The outer one is allocated as early as the inner, which only a large share of it repays.
    outer, inner = (value(x).shape[order[-1]] for x in (whole, piece))
    if piece.target in _CONCATENATIONS and outer > _MOST_GROWTH * inner:
        return
    yield whole
    if whole.target is not CONCATENATE and not trains(piece.graph):
        yield from _wholes_around(whole, order, ordered)


def save_only_wholes(graph: Graph) -> None:
    """Have the backward pass read each placed piece from its concatenation, which it has anyway."""
    for whole in graph.find_nodes(op="call_function", target=CONCATENATE):
        tensors, axis, _, placed, _ = arguments(whole).values()
        edges = [0, *itertools.accumulate(value(x).shape[axis] for x in tensors)]
        for n in placed:
            place = Builder(whole, whole.next)(aten.slice.Tensor, whole, axis, *edges[n : n + 2])
            _replace_in_backward(tensors[n], place)


def _replace_in_backward(old: Node, new: Node) -> None:
    old.replace_all_uses_with(new, lambda user: is_in_backward(user) and new < user)
    for view in filter(_is_alias, [*old.users]):
        build = Builder(view, max(view, new).next)
        _replace_in_backward(view, build(view.target, new, *view.args[1:], **view.kwargs))


def confirm_places(graph: Graph) -> None:
    """By now Inductor has dropped the steps that do nothing, and chosen what training saves."""
    for whole in graph.find_nodes(op="call_function", target=CONCATENATE):
        tensors, _, _, placed, _ = arguments(whole).values()
        whole.update_arg(3, [n for n in placed if _may_share_memory(tensors[n], whole)])


def _has_place(whole: Node, piece: Node, order: list[int]) -> bool:
    """Whether `whole` joins aligned slices of the innermost axis, of which `piece` is one."""
    if whole.target not in _CONCATENATIONS or not _feeds_kernel(whole):
        return False
    given, y, axis = arguments(whole), value(whole), order[-1]
    parts = [value(x) for x in given["tensors"]]
    return (
        (given["dim"] % y.dim(), given.get("order", order)) == (axis, order)
        and all((x.dtype, x.dim()) == (y.dtype, y.dim()) for x in parts)
        and all(isinstance(x.shape[axis], int) for x in parts)
        and all(x.shape[axis] * y.itemsize % WIDEST_ALIGNMENT == 0 for x in parts)
        and given["tensors"].count(piece) == 1
        and _may_share_memory(piece, whole)
        and not _may_be_saved_alone(piece, whole)
    )


def _may_be_saved_alone(piece: Node, whole: Node) -> bool:
    """Such a piece would hold the memory of a whole concatenation until the backward pass."""
    if len(piece.users) == 1:  # A checkpoint saves what enters it.
        return not share_a_checkpoint(piece, whole)
    is_recomputed = any("recompute" in node.meta for node in (piece, *piece.users))
    return is_recomputed or (_backward_reads(piece) and not _backward_reads(whole))


def _backward_reads(node: Node) -> bool:
    passed_on = (user for user in node.users if _is_alias(user) or is_copy(user))
    return any(map(is_in_backward, node.users)) or any(map(_backward_reads, passed_on))


def _may_share_memory(piece: Node, whole: Node) -> bool:
    """Inductor overwrites some values, such as a scatter's operand.

    The graph's output may have the whole, as a saved tensor, since no piece is read after that.
    """
    return len(piece.users) == 1 or (_is_only_read(piece) and _is_only_read(whole, "output"))


def _feeds_kernel(node: Node) -> bool:
    """If none reads it, Inductor may never store it."""
    return any(user.target is LAUNCH for user in node.users)


def _is_only_read(node: Node, *also_by: object) -> bool:
    readers = (
        LAUNCH,
        DENSE,
        *_CONCATENATIONS,
        aten._unsafe_index.Tensor,
        aten.sym_size.int,
        *also_by,
    )
    return all(
        _is_only_read(user, *also_by)
        if _is_alias(user) or user.target is aten.clone.default
        else is_pointwise(user) or user.target in readers
        for user in node.users
    )


def _is_alias(node: Node) -> bool:
    return is_view(node) or node.target is operator.getitem

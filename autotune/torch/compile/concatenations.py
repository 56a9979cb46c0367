"""Spares concatenations their copies: kernels write into them, and long ones share a prefix."""

import operator
from collections.abc import Container
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Graph, Node

from autotune.contract import WIDEST_ALIGNMENT
from autotune.torch.compile.builder import PROPOSAL
from autotune.torch.compile.nodes import (
    arguments,
    is_kernel_result,
    is_pointwise,
    is_view,
    items,
    trains,
    value,
)
from autotune.torch.compile.operators import CONCATENATE, LAUNCH
from autotune.torch.compile.slices import change_call
from autotune.torch.compile.strides import dense_strides

aten = torch.ops.aten

_CONCATENATIONS = (aten.cat.default, CONCATENATE)
_SPLITS = (aten.split.Tensor, aten.split_with_sizes.default)

# Inductor reads a few tensors straight into the kernel that uses their concatenation. Given more
# than eight, it first copies each of them into every concatenation that holds it.
_MOST_INPUTS = 5


def reuse_prefixes(graph: Graph) -> None:
    """Have a long concatenation start from an earlier one, of which only a few are then stored."""
    stored: dict[tuple[object, ...], Node] = {}
    for node in graph.find_nodes(op="call_function", target=aten.cat.default):
        tensors, axis = arguments(node).values()
        key = (axis, value(node).dtype, *tensors)
        for end in range(len(key) - 1, 2, -1):
            if prefix := stored.get(key[:end]):
                node.update_arg(0, tensors := [prefix, *key[end:]])
                break
        if len(tensors) >= _MOST_INPUTS and not _feeds_kernel(node):
            stored[key] = node


def rejoin_splits(graph: Graph) -> None:
    """Put a kernel's result in the place of all its parts, where they are joined again in order."""
    for node in graph.find_nodes(op="call_function", target=aten.cat.default):
        tensors, axis = arguments(node).values()
        splits = (x.args[0] for x in tensors if x.target is operator.getitem)
        for split in dict.fromkeys(x for x in splits if x.target in _SPLITS):
            whole, _, along = arguments(split).values()
            parts = [items(split).get(n) for n in range(len(value(split)))]
            if is_kernel_result(whole) and (axis - along) % value(whole).dim() == 0:
                at = tensors.index(parts[0]) if parts[0] in tensors else 0
                if tensors[at : at + len(parts)] == parts:
                    tensors = [*tensors[:at], whole, *tensors[at + len(parts) :]]
        node.update_arg(0, tensors)


def write_into_concatenation(launch: Node, pinned: Container[Node]) -> None:
    """Give the launch's result the strides of its place in a concatenation that a kernel reads."""
    call = launch.meta[PROPOSAL].call
    if "out" not in call.function.strided or len(call.results) > 1 or len(launch.users) > 1:
        return
    (result,), (piece,) = call.results, launch.users
    # A backward pass takes each tensor that was saved for it to be its own, and may overwrite it.
    if (
        piece in pinned
        or not _is_only_read(piece)
        or (trains(piece.graph) and len(piece.users) > 1)
    ):
        return
    for whole in piece.users:
        if whole not in pinned and _has_place(whole, piece, result.order):
            placed = replace(result, strides=tuple(dense_strides(value(whole).shape, result.order)))
            if change_call(launch, replace(call, results=(placed,))):
                whole.target, whole.args, whole.kwargs = (
                    CONCATENATE,
                    (arguments(whole)["tensors"], result.order),
                    {},
                )
                proposal = launch.meta[PROPOSAL]
                launch.meta[PROPOSAL] = replace(proposal, fused=(*proposal.fused, "cat"))
            return


def _has_place(whole: Node, piece: Node, order: list[int]) -> bool:
    """Whether `whole` joins aligned slices of the innermost axis, of which `piece` is one."""
    if whole.target not in _CONCATENATIONS or not (_feeds_kernel(whole) and _is_only_read(whole)):
        return False
    tensors, along = arguments(whole).values()
    y, axis = value(whole), order[-1]
    if along != order if whole.target is CONCATENATE else along % y.dim() != axis:
        return False
    if not all((x.dtype, x.dim()) == (y.dtype, y.dim()) for x in map(value, tensors)):
        return False
    widths: list[Any] = [value(x).shape[axis] * y.itemsize for x in tensors]
    return tensors.count(piece) == 1 and all(
        isinstance(width, int) and width % WIDEST_ALIGNMENT == 0 for width in widths
    )


def _feeds_kernel(node: Node) -> bool:
    """If none reads it, Inductor may never store it."""
    return any(user.target is LAUNCH for user in node.users)


def _is_only_read(node: Node) -> bool:
    """Inductor changes some operands in place, such as a scatter's, and would miss the alias."""
    readers = (LAUNCH, *_CONCATENATIONS, aten._unsafe_index.Tensor, aten.sym_size.int)
    return all(
        _is_only_read(user)
        if is_view(user) or user.target in (operator.getitem, aten.clone.default)
        else is_pointwise(user) or user.target in readers
        for user in node.users
    )

"""Finds `activation(norm(layer(x)) + residual)` in a graph."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from autotune.torch.patterns import (
    RESHAPES,
    Builder,
    activation_of,
    are_alike,
    are_equal,
    arguments,
    is_view,
    only_user,
    original,
    value,
)

aten = torch.ops.aten

FROZEN_NORM = aten._native_batch_norm_legit_no_training.default
NORM_TENSORS = ("running_mean", "running_var", "weight", "bias")
_VIEWS = (*RESHAPES, aten.permute.default)


@dataclass
class Epilogue:
    """What one kernel can do after a convolution or a matrix product."""

    nodes: list[Node]
    """The layer and the steps that it takes in. The kernel computes the last one's value."""
    norm: Node | None = None
    scale: Node | None = None
    shift: Node | None = None
    """`scale` and `shift` hold a value for each channel: a frozen norm, written as arithmetic."""
    residual: Node | None = None
    activation: str | None = None
    residual_last: bool = False
    scalars: dict[str, float] = field(default_factory=dict)

    @property
    def last(self) -> Node:
        return self.nodes[-1]

    @property
    def steps(self) -> list[str]:
        found = {"batch_norm": self.norm, "scale": self.scale, "shift": self.shift}
        last = ["residual"] * bool(self.residual) + list(filter(None, [self.activation]))
        return [*filter(found.get, found), *(reversed(last) if self.residual_last else last)]

    def replacements(self, build: Builder, result: Node) -> dict[Node, Node]:
        """The kernel's result in place of each node, seen through the views that lead to it."""
        match = {}
        for node in self.nodes:
            if node.target in _VIEWS:
                target = aten.reshape.default if node.target in RESHAPES else node.target
                result = build(target, result, *node.args[1:])
            match[node] = result
        return match

    def norm_and_scalars(self, build: Builder) -> tuple[Sequence[Node | None], dict[str, float]]:
        """The tensors of the kernel's batch norm, if it has one, and its run-time scalars."""
        if self.norm:
            given = arguments(self.norm)
            return [given[name] for name in NORM_TENSORS], self.scalars | {"eps": given["eps"]}
        if not (self.scale or self.shift):
            return (), self.scalars
        # A scale and a shift are a batch norm with a mean of zero, a variance of one and no eps.
        vectors = [x and build(aten.reshape.default, x, [-1]) for x in (self.scale, self.shift)]
        like = value(next(x for x in vectors if x))
        options = {"dtype": like.dtype, "device": like.device}
        moments = [build(aten.full.default, [len(like)], x, **options) for x in (0, 1)]
        return [*moments, *vectors], self.scalars | {"eps": 0.0}


def match_epilogue(
    *layer: Node, channel_axis: int | None = 1, broadcasts: bool = False
) -> Epilogue:
    """The longest epilogue whose inner values have no other use, and keep the shape and dtype.

    `layer` may end with views of its result, in which no axis need hold the channels. If the kernel
    `broadcasts`, the residual may have one pixel for each sample.
    """
    found, y = Epilogue([*layer[:-1]]), value(layer[-1])
    user = _take(found, layer[-1])
    if user and channel_axis == 1 and _is_frozen_norm(user, y):
        found.norm, user = user, _take(found, user)
    else:
        if _is_per_channel(scale := _operand(user, aten.mul.Tensor, found), y, channel_axis):
            found.scale, user = scale, _take(found, user)
        shift = _operand(user, aten.add.Tensor, found)
        # For a single row or pixel, a residual looks like a shift.
        is_residual = shift and not found.scale and are_alike(value(shift), y)
        if _is_per_channel(shift, y, channel_axis) and not is_residual:
            found.shift, user = shift, _take(found, user)
    addends = [y, y.new_empty(*y.shape[:2], *[1] * (y.dim() - 2))] if broadcasts else [y]
    _take_residual(found, user, addends)
    views = _views(found)
    if (step := only_user(*found.nodes, *views)) and (activation := activation_of(step)):
        found.activation, found.scalars = activation
        found.nodes += views
        user = _take(found, step)
        if not (found.residual or views):
            _take_residual(found, user, addends)
            found.residual_last = bool(found.residual)
    return found


def _take(epilogue: Epilogue, node: Any) -> Node | None:
    """Take in `node` and whatever only passes its value on, and return the next step."""
    epilogue.nodes.append(node)
    user = only_user(*epilogue.nodes)
    return _take(epilogue, user) if user and _passes_on(user, node) else user


def _passes_on(user: Node, node: Node) -> bool:
    if node.target is FROZEN_NORM:
        return user.target is operator.getitem
    return original(user) is not user and not is_view(user)


def _take_residual(epilogue: Epilogue, node: Node | None, allowed: list[Tensor]) -> None:
    addend = _operand(node, aten.add.Tensor, epilogue)
    if addend and any(are_alike(value(addend), x) for x in allowed):
        epilogue.residual = addend
        _take(epilogue, node)


def _views(epilogue: Epilogue) -> list[Node]:
    """Those that follow the epilogue's value. An activation after them might as well come first."""
    views: list[Node] = []
    while (view := only_user(*epilogue.nodes, *views)) and view.target in _VIEWS:
        views.append(view)
    return views


def _operand(node: Node | None, target: Any, epilogue: Epilogue) -> Node | None:
    """The other operand, if the node is that plain sum or product of the epilogue's value."""
    if not node or node.target is not target or len(node.args) != 2 or node.kwargs:
        return None
    others = [x for x in node.all_input_nodes if x is not epilogue.last]
    return others[0] if others else None


def _is_frozen_norm(node: Node, y: Tensor) -> bool:
    if node.target is not FROZEN_NORM:
        return False
    given = arguments(node)
    dtypes = {value(given[name]).dtype for name in NORM_TENSORS if given[name]}
    allowed = {y.dtype}, {torch.promote_types(y.dtype, torch.float32)}
    is_result = [user.args[1:] for user in node.users] == [(0,)]
    return dtypes in allowed and is_result and isinstance(given["eps"], float) and given["eps"] >= 0


def _is_per_channel(operand: Node | None, y: Tensor, channel_axis: int | None) -> bool:
    x = operand and value(operand)
    if not isinstance(x, Tensor) or (x.dtype, x.device) != (y.dtype, y.device):
        return False
    if channel_axis is None or not isinstance(y.shape[channel_axis], int):
        return False
    return broadcasts_along(x, y, channel_axis)


def broadcasts_along(x: Tensor, y: Tensor, channel_axis: int) -> bool:
    """Whether `x` has one value for each of the channels of `y`."""
    wanted = [size if axis == channel_axis else 1 for axis, size in enumerate(y.shape)]
    return are_equal([1] * (y.dim() - x.dim()) + list(x.shape), wanted)

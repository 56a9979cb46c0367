"""Reads a norm and its gradient out of a graph. A string says why the kernels cannot take it."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node

from autotune.torch.patterns import (
    CAST,
    are_alike,
    are_equal,
    arguments,
    items,
    original,
    readers,
    value,
)

aten = torch.ops.aten

BATCH_GRADIENT = aten.native_batch_norm_backward.default
GROUP_GRADIENT = aten.native_group_norm_backward.default
FIRST_RUNNING = 3
"""A norm returns its result, mean and inverse deviation, and then its new running statistics."""

_VIEWS = (aten.view.default, aten._unsafe_view.default, aten.reshape.default)


@dataclass(frozen=True)
class Gradient:
    node: Node
    grad: Node
    """The gradient of the norm's result."""
    results: dict[int, Node]
    """Those in use of the gradients of x, the weight and the bias, by position."""


@dataclass(frozen=True)
class Layer:
    node: Node
    x: Node
    weight: Node | None
    bias: Node | None
    y: Node
    gradient: Gradient | None
    groups: Any = None
    """A size, which may be symbolic. A batch norm has none."""
    running: dict[int, Node] = field(default_factory=dict)
    """The new running statistics, by their positions among the node's results."""
    frozen: tuple[Node, ...] = ()
    """In eval mode, the running mean and variance."""


def batch_norm(node: Node) -> Layer | str:
    given, results = arguments(node), items(node)
    if not given["training"]:
        return "it is in eval mode"
    wanted = {
        "input": given["input"],
        "weight": given["weight"],
        "eps": given["eps"],
        "train": True,
    }
    wanted |= {"save_mean": results.get(1), "save_invstd": results.get(2)}
    gradient = _gradient(node, BATCH_GRADIENT, wanted)
    if isinstance(gradient, str):
        return gradient
    running = {n: _as_stored(result) for n, result in results.items() if n >= FIRST_RUNNING}
    operands = given["input"], given["weight"], given["bias"]
    return Layer(node, *operands, results[0], gradient, running=running)


def _as_stored(statistic: Node) -> Node:
    """A 16-bit model's new running statistic is found in float32, and cast at once."""
    users = list(statistic.users)
    return users[0] if [user.target for user in users] == [CAST] else statistic


def frozen_norm(node: Node) -> Layer | None:
    """A batch norm in eval mode whose weight is learning."""
    given = arguments(node)
    same = ("input", "weight", "running_mean", "running_var", "eps")
    wanted = {name: given[name] for name in same} | {"train": False}
    gradient = _gradient(node, BATCH_GRADIENT, wanted)
    if not (isinstance(gradient, Gradient) and 1 in gradient.results):
        return None
    operands = given["input"], given["weight"], given["bias"]
    statistics = given["running_mean"], given["running_var"]
    return Layer(node, *operands, items(node)[0], gradient, frozen=statistics)


def group_norm(node: Node) -> Layer | str:
    given, results = arguments(node), items(node)
    batch, channels, *size = value(given["input"]).shape
    if not size:
        return "it has no spatial axis"
    wanted = {"input": given["input"], "weight": given["weight"], "group": given["group"]}
    wanted |= {"mean": results.get(1), "rstd": results.get(2)}
    gradient = _gradient(node, GROUP_GRADIENT, wanted)
    if isinstance(gradient, str):
        return gradient
    for each in (node, gradient.node) if gradient else (node,):
        told = [_size(arguments(each)[name]) for name in ("N", "C", "HxW")]
        if not are_equal(told, [batch, channels, math.prod(size)]):
            return "its sizes are not those of its input"
    # On a GPU, PyTorch first copies x and the gradient to its default layout.
    gradient = gradient and Gradient(gradient.node, original(gradient.grad), gradient.results)
    operands = original(given["input"]), given["weight"], given["bias"]
    return Layer(node, *operands, results[0], gradient, _size(given["group"]))


def as_instance_norm(flat: Layer) -> Layer | None:
    """PyTorch runs an instance norm as a batch norm of one sample, which has all the channels."""
    if not (x := _viewed(flat.x)) or value(x).dim() < 3:
        return None
    batch, channels, *size = shape = value(x).shape
    if not are_equal(value(flat.x).shape, [1, batch * channels, *size]):
        return None
    given = flat.weight, flat.bias
    weight, bias = (each and _repeated(each, channels) for each in given)
    if not (y := _view(flat.y, shape)) or [not weight, not bias] != [not each for each in given]:
        return None
    if not flat.gradient:
        return Layer(flat.node, x, weight, bias, y, None, channels)
    grad, results = _viewed(flat.gradient.grad), {}
    if not (grad and are_alike(value(grad), value(x))):
        return None
    for n, result in flat.gradient.results.items():
        if not (found := _summed(result, batch, channels) if n else _view(result, shape)):
            return None
        results[n] = found
    return Layer(
        flat.node, x, weight, bias, y, Gradient(flat.gradient.node, grad, results), channels
    )


def _gradient(node: Node, target: Any, wanted: dict[str, Any]) -> Gradient | str | None:
    """The norm's gradient, if it has one. A custom backward may not pass what is `wanted`."""
    forward, results = arguments(node), items(node)
    users = {user for n in (1, 2) if n in results for user in readers(results[n])}
    if 0 not in results:
        return "its result is not used"
    if not (isinstance(forward["eps"], float) and forward["eps"] > 0):
        return "its eps varies, or is zero"
    if any(user.target is not target for user in users):
        return "its statistics are used"
    if len(users) != 1:
        return "it is differentiated twice" if users else None
    given = arguments(gradient := users.pop())
    is_same = all(original(given[name]) == original(x) for name, x in wanted.items())
    if not (is_same and are_alike(value(given["grad_out"]), value(forward["input"]))):
        return "it has a gradient of its own"
    return Gradient(gradient, given["grad_out"], items(gradient))


def _size(size: Node | int) -> Any:
    return value(size) if isinstance(size, Node) else size


def _viewed(node: Node) -> Any:
    """The value of which the node is a view, in whatever layout it first had."""
    view = original(node)
    return original(view.args[0]) if view.target in _VIEWS else None


def _view(node: Node, shape: Any) -> Node | None:
    """The node's only reader, if that is a view of this shape."""
    view, *others = readers(node)
    is_view = not others and view.target in _VIEWS and are_equal(value(view).shape, shape)
    return view if is_view else None


def _repeated(node: Node, channels: Any) -> Any:
    """The parameter that the node repeats for each sample."""
    source: Any = node.target is aten.repeat.default and node.args[0]
    return source if source and are_equal(value(source).shape, [channels]) else None


def _summed(node: Node, batch: Any, channels: Any) -> Node | None:
    """The sum over the samples of a repeated parameter's gradient."""
    if are_equal([batch], [1]):
        return node
    if not (view := _view(node, [batch, channels])):
        return None
    total, *others = readers(view)
    is_sum = not others and total.target is aten.sum.dim_IntList
    # CUDA's autocast names the dtype of every sum.
    plain = [[0], False, None], [[0], False, value(node).dtype]
    return total if is_sum and [*arguments(total).values()][1:] in plain else None

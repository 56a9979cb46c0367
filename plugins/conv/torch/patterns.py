"""Patterns for convolutions: forward with an epilogue, and backward."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from autotune.plugins.common.torch.epilogue import FROZEN_NORM, match_epilogue
from autotune.plugins.common.torch.precision import conv_allows_tf32, tf32_option
from autotune.plugins.conv import calls
from autotune.plugins.conv.torch.prologue import match_prologue
from autotune.torch.patterns import (
    ACTIVATIONS,
    Builder,
    Match,
    Patterns,
    are_equal,
    arguments,
    items,
    only_user,
    value,
)

aten = torch.ops.aten


def forward(node: Node) -> Iterator[Match]:
    """A convolution, also one that `accelerate` or `autotune.torch.conv2d` has made."""
    given: Any = node.args
    source, weight, bias, stride, padding, dilation, *rest = given
    is_transposed, output_padding, groups = rest if len(rest) == 3 else (False, None, *rest)
    x, padding = (source, padding) if is_transposed else _before_padding(source, padding)
    found, y = match_epilogue(node, broadcasts=not is_transposed), value(node)
    build = Builder(node, found.last)
    norm, scalars = found.norm_and_scalars(build)
    steps = ["padding"] * (x is not source) + ["bias"] * bool(bias) + found.steps
    inputs, more = [x], []
    if is_transposed:
        function = calls.transposed_with_norm if norm else calls.transposed
    elif _is_one_by_one(node) and (prologue := match_prologue(source)):
        function = calls.with_prologue_and_norm if norm else calls.with_prologue
        inputs, more = [*prologue.factors(build), prologue.x], [prologue.activation]
        steps = prologue.steps + steps
    else:
        function = calls.forward_with_norm if norm else calls.forward
    (result,) = build.launch(
        *(function, *norm, *inputs, weight, bias, found.residual),
        *(y.dim() - 2, found.activation, found.residual_last),
        *(groups, *[output_padding] * bool(is_transposed), stride, padding, dilation),
        *(tf32_option(y, conv_allows_tf32), *more),
        results=[y],
        scalars=scalars,
        channels_last=True,
        fused=steps,
        needs_race=_is_dense(value(weight), groups),
    )
    yield found.replacements(build, result)


def _is_one_by_one(node: Node) -> bool:
    """Whether the layer has one group and one tap, and keeps the image's size."""
    given: Any = node.args
    x, weight = map(value, given[:2])
    has_one_tap = are_equal(weight.shape[1:], [x.shape[1], *[1] * (x.dim() - 2)])
    return has_one_tap and are_equal(value(node).shape[2:], x.shape[2:])


def _before_padding(x: Any, padding: Any) -> tuple[Node, Any]:
    """The image that `x` pads with zeros, and all of the padding before and after each axis."""
    if x.target is not aten.constant_pad_nd.default or not only_user(x):
        return x, padding
    image, sizes, fill = arguments(x).values()
    rank = value(x).dim() - 2
    is_plain = all(type(size) is int and size >= 0 for size in (*sizes, *padding))
    if not is_plain or fill != 0 or len(sizes) > 2 * rank:
        return x, padding
    sizes = [*sizes, *[0] * (2 * rank - len(sizes))]  # The last axis comes first.
    axes = zip(sizes[-2::-2], sizes[::-2], itertools.cycle(padding))
    return image, [(before + own, after + own) for before, after, own in axes]


def backward(node: Node) -> Iterator[Match]:
    """The gradients of a convolution's input and weight. Each is a layer of its own."""
    for index, gradient in items(node).items():
        if index < 2:
            yield {gradient: _gradient(node, gradient, index)}
    if [*items(node)] == [2]:
        grad: Any = node.args[0]
        total = Builder(node)(aten.sum.dim_IntList, grad, [0, *range(2, value(grad).dim())])
        yield {items(node)[2]: total}
    elif node.users:
        node.update_arg(len(node.args) - 1, [index in items(node) for index in range(3)])


def _gradient(node: Node, gradient: Node, index: int) -> Node:
    given: Any = node.args
    grad, x, weight, _, stride, padding, dilation, is_transposed, _, groups, _ = given
    rank, size = value(x).dim() - 2, value(gradient).shape[2:]
    # A transposed convolution is a data gradient, so its input and its output swap roles.
    call: tuple[Any, ...]
    if index == 1:
        call = calls.weight_gradient, *((grad, x) if is_transposed else (x, grad)), rank, size
    elif is_transposed:
        call = calls.forward, grad, weight, None, None, rank, None, False
    else:
        call = calls.data_gradient, grad, weight, rank, size
    (result,) = Builder(node, gradient).launch(
        *(*call, groups, stride, padding, dilation, tf32_option(value(x), conv_allows_tf32)),
        results=[value(gradient)],
        channels_last=True,
        needs_race=_is_dense(value(weight), groups),
    )
    return result


def _is_dense(weight: Tensor, groups: Any) -> bool:
    """Our depthwise kernels beat cuDNN's on any card. The others need their card's tuning."""
    groups = value(groups) if isinstance(groups, Node) else groups
    return not are_equal(weight.shape[:2], [groups, 1])


PATTERNS = Patterns(
    {
        aten.convolution.default: forward,
        torch.ops.autotune.conv2d.default: forward,
        aten.convolution_backward.default: backward,
    },
    keep_whole={FROZEN_NORM, *ACTIVATIONS},
)

"""Patterns for convolutions: forward with an epilogue, backward, and linear layers on images."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from autotune.plugins.conv import calls
from autotune.plugins.conv.torch.epilogue import FROZEN_NORM, NORM_TENSORS, Epilogue, match_epilogue
from autotune.plugins.conv.torch.precision import allows_tf32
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

_VIEWS = (aten.view.default, aten._unsafe_view.default, aten.reshape.default)
_TO_NCHW, _TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]


def forward(node: Node) -> Iterator[Match]:
    """A convolution, also one that `accelerate` or `autotune.torch.conv2d` has made."""
    x, weight, bias, stride, padding, dilation, *rest = node.args
    is_transposed, output_padding, groups = rest if len(rest) == 3 else (False, None, *rest)
    window = groups, *[output_padding] * bool(is_transposed), stride, padding, dilation
    found = match_epilogue(node)
    y = _fused(Builder(node, found.last), found, (x, weight, bias), window, value(node))
    yield dict.fromkeys(found.nodes, y)


def linear(node: Node) -> Iterator[Match]:
    """A linear layer on the channels of 16-bit images, if it has an epilogue to fuse.

    That is how ConvNeXt and its like write a pointwise convolution. Without an epilogue there is
    nothing to gain over cuBLAS, and in float32 it follows another TF32 setting than convolutions.
    """
    matrices: Any = node.args
    *bias, rows, transposed = matrices
    image = only_user(node)
    if node.kwargs or rows.target not in _VIEWS or not image or image.target not in _VIEWS:
        return
    x, y = rows.args[0], value(image)
    if y.dim() != 4 or y.dtype not in (torch.float16, torch.bfloat16):
        return
    # Each row of the product must be one pixel, with all its channels.
    inputs, outputs = value(transposed).shape
    if not are_equal([*value(x).shape, y.shape[-1]], [*y.shape[:-1], inputs, outputs]):
        return
    if bias and not are_equal(value(bias[0]).shape, [outputs]):
        return
    turned = only_user(node, image)
    if turned and turned.target is aten.permute.default and turned.args[1] == _TO_NCHW:
        head, found = [node, image], match_epilogue(turned)
    else:
        head, found = [node], match_epilogue(image, channel_axis=3)
    askers = (x for step in head for x in step.users if x.target is aten.sym_size.int)
    if not found.steps or any(askers):
        return

    build, is_nhwc = Builder(node, found.last), found.nodes[0] is image
    if is_nhwc and found.residual:
        found.residual = build(aten.permute.default, found.residual, _TO_NCHW)
    weight = build(aten.permute.default, transposed, [1, 0])
    filters = build(aten.unsqueeze.default, build(aten.unsqueeze.default, weight, 2), 3)
    operands = build(aten.permute.default, x, _TO_NCHW), filters, bias[0] if bias else None
    result = _fused(build, found, operands, (1, 1, 0, 1), y.permute(_TO_NCHW))
    if is_nhwc:
        result = build(aten.permute.default, result, _TO_NHWC)
    yield dict.fromkeys(found.nodes, result)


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
        call = calls.forward, grad, weight, None, None, rank, None
    else:
        call = calls.data_gradient, grad, weight, rank, size
    (result,) = Builder(node, gradient).launch(
        *(*call, groups, stride, padding, dilation, _tf32(value(x))),
        results=[value(gradient)],
        channels_last=True,
        needs_race=_is_dense(value(weight), groups),
    )
    return result


def _fused(
    build: Builder, found: Epilogue, operands: Sequence[Any], window: Sequence[Any], y: Tensor
) -> Node:
    """`window` has the groups, a transposed layer's output padding, and the three sizes."""
    norm: Sequence[Node | None] = ()
    scalars = dict(found.scalars)
    if found.norm:
        given = arguments(found.norm)
        norm, scalars["eps"] = [given[name] for name in NORM_TENSORS], given["eps"]
    elif found.scale or found.shift:
        norm, scalars["eps"] = _as_norm(build, found.scale, found.shift), 0.0
    if len(window) == 5:
        function = calls.transposed_with_norm if norm else calls.transposed
    else:
        function = calls.forward_with_norm if norm else calls.forward
    _, weight, bias = operands
    (result,) = build.launch(
        *(function, *norm, *operands, found.residual),
        *(y.dim() - 2, found.activation, *window, _tf32(y)),
        results=[y],
        scalars=scalars,
        channels_last=True,
        fused=["bias"] * bool(bias) + found.steps,
        needs_race=_is_dense(value(weight), window[0]),
    )
    return result


def _as_norm(build: Builder, scale: Node | None, shift: Node | None) -> list[Node | None]:
    """A scale and a shift are a batch norm with a mean of zero, a variance of one and no eps."""
    vectors = [x and build(aten.reshape.default, x, [-1]) for x in (scale, shift)]
    like = value(next(x for x in vectors if x))
    options = {"dtype": like.dtype, "device": like.device}
    return [*(build(aten.full.default, [len(like)], x, **options) for x in (0, 1)), *vectors]


def _tf32(x: Tensor) -> object:
    """As cuDNN does, each call reads the setting."""
    return allows_tf32 if x.is_cuda and x.dtype == torch.float32 else False


def _is_dense(weight: Tensor, groups: int | Node) -> bool:
    """Our depthwise kernels beat cuDNN's on any card. The others need their card's tuning."""
    groups = value(groups) if isinstance(groups, Node) else groups
    return not are_equal(weight.shape[:2], [groups, 1])


PATTERNS = Patterns(
    {
        aten.convolution.default: forward,
        torch.ops.autotune.conv2d.default: forward,
        aten.convolution_backward.default: backward,
        aten.addmm.default: linear,
        aten.mm.default: linear,
    },
    keep_whole={FROZEN_NORM, *ACTIVATIONS},
)

"""Patterns for convolutions: forward with an epilogue, backward, and linear layers on images."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from autotune.torch.compile.decompositions import FROZEN_NORM
from autotune.torch.compile.layers import Match, Replacement
from autotune.torch.compile.nodes import (
    Builder,
    are_alike,
    are_equal,
    arguments,
    items,
    layer_name,
    value,
)
from autotune.torch.fusion import Epilogue, match_epilogue, only_user
from autotune.torch.ops import conv

aten = torch.ops.aten

_VIEWS = (aten.view.default, aten._unsafe_view.default, aten.reshape.default)
_TO_NCHW, _TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]
_NORM_TENSORS = ("running_mean", "running_var", "weight", "bias")


def forward(node: Node) -> Iterator[Match]:
    """A convolution, also one that `accelerate` or `autotune.torch.conv2d` has made."""
    x, weight, bias, stride, padding, dilation, *rest = node.args
    is_transposed, output_padding, groups = rest if len(rest) == 3 else (False, [0, 0], *rest)
    window = stride, padding, dilation, groups, output_padding if is_transposed else None
    found = match_epilogue(node, _Operands(value(node)))
    build = Builder(node, found.last)
    yield _fused(build, node, found, (x, weight, bias), window)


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
    is_image = y.dim() == 4 and are_equal(value(x).shape[:-1], y.shape[:-1])
    if not is_image or y.dtype not in (torch.float16, torch.bfloat16):
        return
    if bias and not are_equal(value(bias[0]).shape, y.shape[-1:]):
        return
    turned = only_user(node, image)
    if turned and turned.target is aten.permute.default and turned.args[1] == _TO_NCHW:
        head, found = [node, image], match_epilogue(turned, _Operands(value(turned)))
    else:
        head, found = [node], match_epilogue(image, _Operands(y, channel_axis=3))
    if not (found.norm or found.scale or found.shift or found.residual or found.activation):
        return

    build, is_nhwc = Builder(node, found.last), found.nodes[0] is image
    if is_nhwc and found.residual:
        found.residual = build(aten.permute.default, found.residual, _TO_NCHW)
    weight = build(aten.permute.default, transposed, [1, 0])
    filters = build(aten.unsqueeze.default, build(aten.unsqueeze.default, weight, 2), 3)
    operands = build(aten.permute.default, x, _TO_NCHW), filters, bias[0] if bias else None
    fused = _fused(build, node, found, operands, ([1, 1], [0, 0], [1, 1], 1, None))
    result = build(aten.permute.default, fused.call, _TO_NHWC) if is_nhwc else fused.call
    yield dataclasses.replace(fused, result=result, replaced=[*head, *found.nodes])


def backward(node: Node) -> Iterator[Match]:
    """The gradients of a convolution's input and weight. Each is a layer of its own."""
    for index, gradient in items(node).items():
        if index < 2:
            yield _gradient(node, gradient, index)
    if [*items(node)] == [2]:
        grad: Any = node.args[0]
        total = Builder(node)(aten.sum.dim_IntList, grad, [0, *range(2, value(grad).dim())])
        items(node)[2].replace_all_uses_with(total)
    node.update_arg(len(node.args) - 1, [index in items(node) for index in range(3)])


def _gradient(node: Node, gradient: Node, index: int) -> Match:
    given: Any = node.args
    grad, x, weight, _, stride, padding, dilation, is_transposed, _, groups, _ = given
    build, rank = Builder(node, gradient), value(x).dim() - 2
    sizes = build.sizes((x, weight)[index], range(2, rank + 2))
    # A transposed convolution is a data gradient, so its input and its output swap roles.
    operands: tuple[Any, ...]
    if index == 1:
        images = (grad, x) if is_transposed else (x, grad)
        op, operands = conv.backward_weight, (*images, sizes)
    elif is_transposed:
        op, operands = conv.forward, (grad, weight, None)
    else:
        op, operands = conv.backward_data, (grad, weight, sizes)
    call = build(op[rank], *operands, stride, padding, dilation, groups, layer=layer_name(node))
    if not are_alike(value(call), value(gradient)):
        build.discard()
        return "its output padding is a stride or more"
    peer = aten.convolution_backward.default, (*given[:-1], [index == 0, index == 1, False])
    return Replacement(build, call, call, [gradient], peer)


def _fused(
    build: Builder, source: Node, found: Epilogue, operands: Sequence[Any], window: Sequence[Any]
) -> Replacement:
    x, weight, bias = operands
    norm: tuple[Any, ...] = ()
    if found.norm:
        given = arguments(found.norm)
        norm = given["eps"], *(given[name] for name in _NORM_TENSORS)
    elif found.scale or found.shift:
        norm = _as_norm(build, found.scale, found.shift)
    epilogue = found.residual, found.activation, *window, found.negative_slope, *norm
    op = conv.fused[value(x).dim() - 2]
    call = build(op, x, weight, bias, *epilogue, layer=layer_name(source))
    steps = {
        "bias": bias,
        "batch_norm": found.norm,
        "scale": found.scale,
        "shift": found.shift,
        "residual": found.residual,
    }
    fused = *(name for name in steps if steps[name]), *filter(None, [found.activation])
    peer: Any = source.target, source.args
    return Replacement(build, call, call, found.nodes, peer, fused, found.residual)


def _as_norm(build: Builder, scale: Node | None, shift: Node | None) -> tuple[Any, ...]:
    """A scale and a shift are a batch norm with a mean of zero, a variance of one and no eps."""
    vectors = [x and build(aten.reshape.default, x, [-1]) for x in (scale, shift)]
    like = next(x for x in vectors if x)
    options = {"dtype": value(like).dtype, "device": value(like).device}
    mean, var = (build(aten.full.default, build.sizes(like, [0]), x, **options) for x in (0, 1))
    return 0.0, mean, var, *vectors


@dataclass(frozen=True)
class _Operands:
    """Every step must keep the shape and dtype of the convolution's result `y`."""

    y: Tensor
    channel_axis: int = 1

    def is_frozen_norm(self, node: Node) -> bool:
        if node.target is not FROZEN_NORM or self.channel_axis != 1:
            return False
        given = arguments(node)
        dtypes = {value(given[name]).dtype for name in _NORM_TENSORS if given[name]}
        allowed = {self.y.dtype}, {torch.promote_types(self.y.dtype, torch.float32)}
        is_result = all(user.args[1:] == (0,) for user in node.users)
        return dtypes in allowed and is_result and isinstance(given["eps"], float)

    def is_per_channel(self, operand: Node) -> bool:
        x, y = value(operand), self.y
        if not isinstance(x, Tensor) or (x.dtype, x.device) != (y.dtype, y.device):
            return False
        wanted = [size if axis == self.channel_axis else 1 for axis, size in enumerate(y.shape)]
        return are_equal([1] * (y.dim() - x.dim()) + list(x.shape), wanted)

    def is_residual(self, operand: Node, add: Node) -> bool:
        return are_alike(value(operand), self.y)


PATTERNS = {
    aten.convolution.default: forward,
    conv.forward[2]: forward,
    aten.convolution_backward.default: backward,
    aten.addmm.default: linear,
    aten.mm.default: linear,
}

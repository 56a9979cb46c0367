"""The patterns for `activation(norm(x) + residual)`, and its gradient.

Both passes are replaced together, since the backward kernel works out the activation's derivative
for itself, and so the values between the steps need not exist.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional

from autotune.plugins.norm import calls
from autotune.plugins.norm.problems import MASKABLE, Norm
from autotune.plugins.norm.torch import casts, layers
from autotune.plugins.norm.torch.chain import ACTIVATION_GRADIENTS, Chain, addends, match_chain
from autotune.plugins.norm.torch.layers import FIRST_RUNNING, Gradient, Layer
from autotune.torch.patterns import (
    ACTIVATIONS,
    CAST,
    Builder,
    Match,
    Patterns,
    arguments,
    is_pointwise,
    is_view,
    items,
    readers,
    value,
)

aten = torch.ops.aten

_FROZEN = aten._native_batch_norm_legit_no_training.default
_WITHOUT_RUNNING = aten._native_batch_norm_legit.no_stats


def batch_norm(node: Node) -> Iterator[Match]:
    layer = layers.batch_norm(node)
    if isinstance(layer, str):
        yield layer
    elif node.target is _WITHOUT_RUNNING and (instance := layers.as_instance_norm(layer)):
        yield _grouped(instance)
    else:
        yield _both_passes(layer, match_chain(layer)) if layer.gradient else "it has no gradient"


def group_norm(node: Node) -> Iterator[Match]:
    layer = layers.group_norm(node)
    yield layer if isinstance(layer, str) else _grouped(layer)


def _grouped(layer: Layer) -> Match:
    if not casts.widened(layer.x):
        return _both_passes(layer, match_chain(layer))
    if narrow := casts.without_casts(layer):
        return _both_passes(*narrow)
    return "it makes float32 values of 16-bit ones, and Inductor fuses that cast"


def _both_passes(layer: Layer, chain: Chain) -> dict[Node, Node]:
    given, like = arguments(layer.node), value(layer.x)
    has_mask = bool(layer.gradient and chain.residual) and chain.activation in MASKABLE
    keeps = bool(layer.gradient)
    operands = layer.x, layer.weight, layer.bias
    if layer.groups is None:
        running = layer.frozen or (None, None)
        call: tuple[Any, ...] = calls.forward, *operands, *running, None, chain.residual
        options: tuple[Any, ...] = not layer.frozen, chain.activation, False, keeps, has_mask
        statistic = _reals(like, like.shape[1])
    else:
        call = calls.group_forward, *operands, chain.residual
        options = layer.groups, chain.activation, keeps, has_mask
        statistic = _reals(like, like.shape[0], layer.groups)
    build = Builder(layer.node, chain.last)
    y, *saved = build.launch(
        *call,
        *options,
        results=[like, *[statistic] * 2 * keeps, *([_mask(like)] if has_mask else [])],
        scalars=chain.scalars | {"eps": given["eps"]},
        channels_last=True,
        fused=chain.steps,
    )
    match = {chain.last: y}
    if layer.running:
        old = given["running_mean"], given["running_var"]
        new = build.inline(_updated, given["momentum"], given["eps"], layer.x, *saved[:2], *old)
        match |= {result: new[n - FIRST_RUNNING] for n, result in layer.running.items()}
    return match | _backward(layer, layer.gradient, chain, *saved) if layer.gradient else match


def _backward(
    layer: Layer,
    gradient: Gradient,
    chain: Chain,
    mean: Node,
    invstd: Node,
    mask: Node | None = None,
) -> dict[Node, Node]:
    first: Any = chain.first_gradient
    grad: Any = chain.grad
    summed = addends(grad) if len(readers(grad)) == 1 else None
    # Otherwise the sum is free, in the kernel that Inductor makes for the other addend.
    grad, second_grad = summed if summed and all(map(_is_stored, summed)) else (grad, None)
    passes_on = first is not gradient.node and len(readers(first)) > 1
    like, given = value(layer.x), layer.weight or layer.bias
    parameter = value(given) if given else _reals(like, like.shape[1])
    residual = chain.residual if chain.activation and not mask else None
    is_batch = layer.groups is None
    build = Builder(gradient.node, first)
    made = build.launch(
        calls.backward if is_batch else calls.group_backward,
        *(grad, layer.x, mean, invstd, layer.weight, layer.bias, residual, mask, second_grad),
        *(not layer.frozen if is_batch else layer.groups, chain.activation, passes_on),
        results=[like, parameter, parameter, *[like] * passes_on],
        scalars=chain.scalars,
        channels_last=True,
        fused=chain.steps + ["second gradient"] * bool(second_grad),
    )
    match = {first: made[3]} if passes_on else {}
    for n, old in gradient.results.items():
        dtype = value(old).dtype  # With mixed dtypes, PyTorch's may not be the parameter's.
        match[old] = made[n] if value(made[n]).dtype == dtype else build(CAST, made[n], dtype)
    return match


def _reals(x: Tensor, *shape: Any) -> Tensor:
    return x.new_empty(shape, dtype=torch.promote_types(x.dtype, torch.float32))


def _mask(x: Tensor) -> Tensor:
    batch, channels, *size = x.shape
    vector = Norm(batch=2, channels=int(channels), dtype=str(x.dtype).split(".")[1]).vector
    return x.new_empty((batch, channels // vector, *size), dtype=torch.uint8)


def _is_stored(node: Node) -> bool:
    """Whether the value will be in memory even if the norm's kernel does not read it."""
    if node.target is aten.slice.Tensor and arguments(node)["dim"] == 1:
        return _is_stored(node.all_input_nodes[0])  # The kernel reads such a slice in place.
    return not is_view(node) and (len(node.users) > 1 or not is_pointwise(node))


def _updated(
    momentum: float, eps: float, x: Tensor, mean: Tensor, invstd: Tensor, *running: Tensor
) -> list[Tensor]:
    """The new running statistics. As in PyTorch, the variance is unbiased."""
    count = x.numel() // x.shape[1]
    variance = (invstd.pow(-2) - eps).clamp_min(0) * (count / (count - 1))
    pairs = zip((mean, variance), running, strict=True)
    return [
        (momentum * new + (1 - momentum) * old.to(new.dtype)).to(old.dtype) for new, old in pairs
    ]


def frozen(node: Node) -> Iterator[Match]:
    """Inductor fuses a norm in eval mode with its neighbours, unless a convolution has taken it.

    The weight's gradient is a sum, though, which one kernel finds as it writes the gradient of x.
    """
    if layer := layers.frozen_norm(node):
        yield _both_passes(layer, match_chain(layer))
        return
    yield "it is in eval mode, so Inductor fuses it, unless the next layer does"
    if [*items(node)] == [0]:
        yield {items(node)[0]: Builder(node).inline(_scale_and_shift, *node.args)}


def _scale_and_shift(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, var: Tensor, *options: Any
) -> Tensor:
    """A frozen norm whose four tensors freezing folds into two. Inductor's own form keeps four."""
    dtype, (_, eps) = torch.promote_types(x.dtype, torch.float32), options
    scale = torch.rsqrt(var.to(dtype) + eps)
    scale = scale if weight is None else scale * weight.to(dtype)
    shift = -mean.to(dtype) * scale
    shift = shift if bias is None else shift + bias.to(dtype)
    shape = -1, *[1] * (x.dim() - 2)
    return (x.to(dtype) * scale.view(shape) + shift.view(shape)).to(x.dtype)


def _as_functional(*args: Any) -> Any:
    """Under `inference_mode`, cuDNN's batch norm arrives as `native_batch_norm`."""
    *tensors, is_training, momentum, eps = args
    if not is_training:
        return _FROZEN(*tensors, momentum, eps)
    x, weight, bias, *running = tensors
    has_running = any(each is not None for each in running)
    return NotImplemented if has_running else _WITHOUT_RUNNING(x, weight, bias, True, momentum, eps)


def _then_copied(node: Node) -> Node:
    """An instance norm's result is a view, and a step in place on a view hides its gradient."""
    return node.graph.call_method("clone", (node.graph.node_copy(node),))


PATTERNS = Patterns(
    {
        aten._native_batch_norm_legit_functional.default: batch_norm,
        _WITHOUT_RUNNING: batch_norm,
        _FROZEN: frozen,
        aten.native_group_norm.default: group_norm,
    },
    keep_whole={layers.BATCH_GRADIENT, layers.GROUP_GRADIENT, *ACTIVATIONS, *ACTIVATION_GRADIENTS},
    decompositions={aten.native_batch_norm.default: _as_functional},
    substitutes={functional.instance_norm: _then_copied},
)

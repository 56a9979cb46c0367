"""Rewrites `activation(norm(conv(x)) + residual)` in a traced forward pass as one kernel."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from autotune.torch import layers
from autotune.torch.conv_ops import fused_conv2d
from autotune.torch.folding import folded
from autotune.torch.functional import conv_padding
from autotune.torch.proxies import add_in_place
from autotune.torch.tensors import autocast_dtype, is_supported, laid_out_like
from autotune.torch.tracing import Trace, is_untouched

_ACTIVATIONS = {
    **dict.fromkeys((functional.relu, torch.relu, torch.relu_, "relu", "relu_"), "relu"),
    functional.relu6: "relu6",
    functional.silu: "silu",
    functional.gelu: "gelu",
}
_ADDS = (operator.add, torch.add, "add")
_IN_PLACE_ADDS = (add_in_place, "add_")


@dataclass
class FusedConv:
    """One chain of layers. It runs them one by one for tensors that the kernel cannot take.

    A graph calls it as it would a module, which would add to the host time of every layer.
    """

    conv: nn.Conv2d
    norm: nn.BatchNorm2d | None = None
    add: Callable[[Any, Any], Any] = operator.add
    activation: str | None = None

    def __call__(self, x: Tensor, *residual: Tensor, layout_of: Tensor | None = None) -> Tensor:
        """The result is channels-last, unless PyTorch's layout for `layout_of` is asked for."""
        y = self._together(x, *residual)
        if y is None:
            y = self._apart(x, *residual)
        return y if layout_of is None else laid_out_like(y, layout_of, self.conv.weight)

    def _together(self, x: Tensor, residual: Tensor | None = None) -> Tensor | None:
        conv, weight = self.conv, self.conv.weight
        if not is_supported(x, weight, residual) or conv.padding_mode != "zeros":
            return None
        if x.dim() != 4 or (residual is not None and residual.dim() != 4):
            return None
        padding: Any = conv.padding
        if isinstance(padding, str):
            padding, end_padding = conv_padding(padding, weight, conv.stride, conv.dilation)
            if any(end_padding):
                return None
        dtype = autocast_dtype(x)
        if autocast_dtype(weight) != dtype or not (weights := folded(conv, self.norm, dtype)):
            return None
        operands = x if x.dtype == dtype else x.to(dtype), *weights, residual
        window = conv.stride, padding, conv.dilation, conv.groups
        try:
            y: Tensor = fused_conv2d(*operands, self.activation, *window)
        except (TypeError, ValueError):  # such as for a residual that broadcasts
            return None
        return y

    def _apart(self, x: Tensor, *residual: Tensor) -> Tensor:
        y: Tensor = self.conv(x)
        if self.norm is not None:
            y = self.norm(y)
        if residual:
            y = self.add(y, *residual)
        return getattr(functional, self.activation)(y) if self.activation else y


def fuse(trace: Trace) -> Callable[..., Any] | None:
    """The traced forward pass with its convolutions fused, or None if it has none."""
    if not trace.is_complete:
        return None
    convs = [node for node in trace.graph.nodes if _calls(trace, node, layers.Conv2d)]
    if not convs:
        return None
    for node in convs:
        _fuse_chain(trace, node)
    _restore_layouts(trace)
    return fx.GraphModule(trace.members, trace.graph).forward


def _fuse_chain(trace: Trace, conv: fx.Node) -> None:
    step = FusedConv(_module(trace, conv))
    chain, operands, place = [conv], [conv.args[0]], conv

    user = _only_user(conv)
    if user and _calls(trace, user, nn.BatchNorm2d) and trace.ask(_is_frozen, _module(trace, user)):
        step.norm = _module(trace, user)
        chain.append(user)
        user = _only_user(user)
    if user and (addend := _addend(user, chain[-1])) and _can_wait(trace, conv, user):
        step.add = operator.iadd if user.target in _IN_PLACE_ADDS else operator.add
        operands.append(addend)
        chain.append(place := user)
        user = _only_user(user)
    if user and (activation := _activation(user, chain[-1])):
        step.activation = activation
        chain.append(user)

    with trace.graph.inserting_before(place):
        fused = trace.graph.call_module(trace.name(step), tuple(operands))
    chain[-1].replace_all_uses_with(fused)
    for node in reversed(chain):
        trace.graph.erase_node(node)


def _restore_layouts(trace: Trace) -> None:
    """Values stay channels-last between our kernels. Other code gets the layout that it expects."""
    private: set[fx.Node] = set()
    """Our kernels' results that no other code sees, even through a pool."""
    for node in reversed(trace.graph.nodes):
        if _calls(trace, node, FusedConv, *layers.POOLS) and all(
            user in private or _calls(trace, user, FusedConv) for user in node.users
        ):
            private.add(node)
    for node in trace.graph.nodes:
        if _calls(trace, node, FusedConv) and node not in private:
            source = node.args[0]
            while source in private:
                source = source.args[0]
            node.kwargs = {"layout_of": source}


def _module(trace: Trace, node: fx.Node) -> Any:
    return trace.members[str(node.target)]


def _calls(trace: Trace, node: fx.Node, *kinds: type) -> bool:
    """Whether the node does exactly what one of these classes does."""
    if node.op != "call_module" or type(module := _module(trace, node)) not in kinds:
        return False
    return type(module) is FusedConv or (len(node.args) == 1 and is_untouched(module))


def _is_frozen(norm: nn.BatchNorm2d) -> bool:
    return not norm.training and norm.running_mean is not None and norm.running_var is not None


def _only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _addend(node: fx.Node, value: fx.Node) -> fx.Node | None:
    """What the node adds to `value`, if that is all it does."""
    if node.target not in (*_ADDS, *_IN_PLACE_ADDS) or len(node.args) != 2 or node.kwargs:
        return None
    left, right = node.args
    if right is value and node.target in _ADDS:
        left, right = right, left
    return right if left is value and right is not value and isinstance(right, fx.Node) else None


def _can_wait(trace: Trace, conv: fx.Node, add: fx.Node) -> bool:
    """Whether the convolution can run as late as the sum: nothing between may write its input."""
    node = conv.next
    while node is not add:
        if not _calls(trace, node, FusedConv, layers.Conv2d, nn.BatchNorm2d, *layers.POOLS):
            return False
        node = node.next
    return True


def _activation(node: fx.Node, value: fx.Node) -> str | None:
    if node.all_input_nodes != [value] or node.args[:1] != (value,):
        return None
    if node.target is functional.hardtanh:
        return "relu6" if node.args[1:3] == (0, 6) else None
    if node.kwargs.get("approximate", "none") != "none":
        return None
    return _ACTIVATIONS.get(node.target)

"""Rewrites each convolution in a traced forward pass, and its epilogue, as one kernel."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from autotune.torch.eager import layers
from autotune.torch.eager.patches import has_patch
from autotune.torch.eager.tracer import Trace, is_untouched
from autotune.torch.fusion import match_epilogue, operator_name
from autotune.torch.ops import conv as conv_ops
from autotune.torch.ops.functional import conv_padding
from autotune.torch.ops.tensors import autocast_dtype, is_supported, laid_out_like

_STEPS = {nn.BatchNorm2d: nn.BatchNorm2d} | {v: k for k, v in layers.REPLACEMENTS.items()}
"""Each class whose effect is known, and the class of PyTorch's that it must still be like."""


@dataclass
class FusedConv:
    """One chain of layers. It runs them one by one for tensors that the kernel cannot take.

    A graph calls it as it would a module, which would add to the host time of every layer.
    """

    conv: layers.Conv2d
    norm: nn.BatchNorm2d | None
    add: Callable[[Any, Any], Any]
    activation: str | None
    negative_slope: float | None

    def __call__(self, x: Tensor, *residual: Tensor, layout_of: Tensor | None = None) -> Tensor:
        """The result is channels-last, unless PyTorch's layout for `layout_of` is asked for."""
        y = self._together(x, *residual)
        if y is None:
            y = self._apart(x, *residual)
        return y if layout_of is None else laid_out_like(y, layout_of, self.conv.weight)

    def _together(self, x: Tensor, residual: Tensor | None = None) -> Tensor | None:
        conv, norm = self.conv, self.norm
        weight, bias = conv.weight, conv.bias
        statistics = (norm.running_mean, norm.running_var, norm.weight, norm.bias) if norm else ()
        if not is_supported(x, weight, bias, residual, *statistics):
            return None
        if x.dim() != 4 or conv.padding_mode != "zeros":
            return None
        if residual is not None and residual.dim() != 4:
            return None
        padding: Any = conv.padding
        if isinstance(padding, str):
            padding, end_padding = conv_padding(padding, weight, conv.stride, conv.dilation)
            if any(end_padding):
                return None
        operands = _cast(x), _cast(weight), None if bias is None else _cast(bias), residual
        window = _sizes(conv.stride), _sizes(padding), _sizes(conv.dilation), conv.groups, None
        epilogue = self.negative_slope, norm.eps if norm else 0.0, *statistics
        try:
            with conv._named():
                y: Tensor = conv_ops.fused[2](*operands, self.activation, *window, *epilogue)
        except (TypeError, ValueError):  # The kernel refuses, say, a residual that broadcasts.
            return None
        return y

    def _apart(self, x: Tensor, *residual: Tensor) -> Tensor:
        y: Tensor = self.conv(x)
        if self.norm is not None:
            y = self.norm(y)
        if residual:
            y = self.add(y, *residual)
        if self.negative_slope is not None:
            return functional.leaky_relu(y, self.negative_slope)
        return getattr(functional, self.activation)(y) if self.activation else y


def _sizes(size: Any) -> Any:
    """A layer's constructor makes tuples, but a program may assign one number later."""
    return size if isinstance(size, tuple | list) else (size, size)


def _cast(x: Tensor) -> Tensor:
    """Autocast's copy is written channels-last, so that the kernel needs no second one."""
    dtype = autocast_dtype(x)
    if x.dtype == dtype:
        return x
    return x.to(dtype, memory_format=torch.channels_last) if x.dim() == 4 else x.to(dtype)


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


@dataclass
class _Operands:
    """A trace knows no shapes, so `FusedConv` checks the residual's at each call."""

    trace: Trace
    conv: fx.Node

    def is_frozen_norm(self, node: fx.Node) -> bool:
        trace = self.trace
        return _calls(trace, node, nn.BatchNorm2d) and trace.ask(_is_frozen, _module(trace, node))

    def is_per_channel(self, operand: fx.Node) -> bool:
        return False

    def is_residual(self, operand: fx.Node, add: fx.Node) -> bool:
        """The convolution runs as late as the sum, so nothing between may write its input."""
        node = self.conv.next
        while node is not add and _calls(self.trace, node, FusedConv, *_STEPS):
            node = node.next
        return node is add


def _fuse_chain(trace: Trace, conv: fx.Node) -> None:
    found = match_epilogue(conv, _Operands(trace, conv))
    step = FusedConv(
        _module(trace, conv),
        _module(trace, found.norm) if found.norm else None,
        operator.iadd if found.add and operator_name(found.add) == "add_" else operator.add,
        found.activation,
        found.negative_slope,
    )
    operands = (conv.args[0], found.residual) if found.residual else conv.args
    with trace.graph.inserting_before(found.add or conv):
        found.last.replace_all_uses_with(trace.graph.call_module(trace.name(step), operands))
    for node in reversed(found.nodes):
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
    if type(module) is FusedConv:
        return True
    is_patched = trace.ask(has_patch, module, _STEPS[type(module)])
    return len(node.args) == 1 and is_untouched(module) and not is_patched


def _is_frozen(norm: nn.BatchNorm2d) -> bool:
    return not norm.training and norm.running_mean is not None and norm.running_var is not None

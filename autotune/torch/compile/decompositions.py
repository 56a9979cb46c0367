"""Keeps norms, activations and pools whole until the patterns have seen them.

Inductor would otherwise break them into arithmetic, in forms that differ between its versions.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._inductor.decomposition import select_decomp_table
from torch.fx import Graph, Node, map_arg

from autotune.torch.compile.nodes import Builder

aten = torch.ops.aten

FROZEN_NORM = aten._native_batch_norm_legit_no_training.default
TRAINING_NORMS = (
    aten._native_batch_norm_legit_functional.default,
    aten._native_batch_norm_legit.no_stats,
)
_ACTIVATIONS = ("hardtanh", "silu", "gelu", "hardswish", "mish", "leaky_relu")
ACTIVATION_GRADIENTS = {
    getattr(aten, f"{name}_backward").default for name in (*_ACTIVATIONS, "threshold", "sigmoid")
}
_KEPT_ALWAYS = {getattr(aten, name).default for name in _ACTIVATIONS}
_KEPT_IN_INFERENCE = _KEPT_ALWAYS | {
    FROZEN_NORM,
    *(getattr(aten, f"max_pool{rank}d_with_indices").default for rank in (2, 3)),
    *(getattr(aten, f"adaptive_max_pool{rank}d").default for rank in (2, 3)),
    *(getattr(aten, f"_adaptive_avg_pool{rank}d").default for rank in (2, 3)),
}
_KEPT_IN_TRAINING = _KEPT_ALWAYS | {
    *TRAINING_NORMS,
    *ACTIVATION_GRADIENTS,
    aten.native_batch_norm_backward.default,
    aten.max_pool2d_with_indices.default,
    aten.max_pool2d_with_indices_backward.default,
}

Table = dict[Any, Callable[..., Any]]


def for_inference() -> Table:
    """Inductor's decompositions, less those of the operators that the patterns look for."""
    table = {op: rule for op, rule in select_decomp_table().items() if op not in _KEPT_IN_INFERENCE}
    norm = aten.native_batch_norm.default
    return table | {norm: partial(_any_norm, table[norm])}


def for_training() -> Table:
    return {op: rule for op, rule in select_decomp_table().items() if op not in _KEPT_IN_TRAINING}


def _any_norm(decompose: Callable[..., Any], *args: Any) -> Any:
    """Under `inference_mode`, cuDNN's batch norm arrives as this one."""
    *tensors, is_training, momentum, eps = args
    return decompose(*args) if is_training else FROZEN_NORM(*tensors, momentum, eps)


def decompose_the_rest(graph: Graph) -> None:
    """Break up the operators that were kept whole, but that no kernel has taken."""
    kept = (_KEPT_IN_INFERENCE | _KEPT_IN_TRAINING) & select_decomp_table().keys()
    for node in list(graph.nodes):
        if node.target in kept:
            _inline(node, _scale_and_shift if node.target is FROZEN_NORM else node.target)


def _scale_and_shift(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, var: Tensor, *options: Any
) -> tuple[Tensor, ...]:
    """A frozen norm whose four tensors freezing folds into two. Inductor's own form keeps four."""
    dtype, (_, eps) = torch.promote_types(x.dtype, torch.float32), options
    scale = torch.rsqrt(var.to(dtype) + eps)
    scale = scale if weight is None else scale * weight.to(dtype)
    shift = -mean.to(dtype) * scale
    shift = shift if bias is None else shift + bias.to(dtype)
    shape = -1, *[1] * (x.dim() - 2)
    return (x.to(dtype) * scale.view(shape) + shift.view(shape)).to(x.dtype), mean, var


def _inline(node: Node, target: Any) -> None:
    inputs = node.all_input_nodes

    def call(*values: Any) -> Any:
        given = dict(zip(inputs, values, strict=True)).__getitem__
        return target(*map_arg(node.args, given), **map_arg(node.kwargs, given))

    result = Builder(node).inline(call, inputs)
    if isinstance(result, Node):
        node.replace_all_uses_with(result)
    else:
        for item in list(node.users):
            item.replace_all_uses_with(result[item.args[1]])

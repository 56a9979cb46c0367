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
from torch.fx.experimental.proxy_tensor import make_fx

from autotune.torch.compile.nodes import Builder, value

aten = torch.ops.aten

FROZEN_NORM = aten._native_batch_norm_legit_no_training.default
_KEPT = {
    FROZEN_NORM,
    *(getattr(aten, name).default for name in ("hardtanh", "silu", "gelu", "hardswish", "mish")),
    aten.leaky_relu.default,
    *(getattr(aten, f"max_pool{rank}d_with_indices").default for rank in (2, 3)),
    *(getattr(aten, f"adaptive_max_pool{rank}d").default for rank in (2, 3)),
    *(getattr(aten, f"_adaptive_avg_pool{rank}d").default for rank in (2, 3)),
}

Table = dict[Any, Callable[..., Any]]


def for_inference() -> Table:
    """Inductor's decompositions, less those of the operators that the patterns look for."""
    table = {op: rule for op, rule in select_decomp_table().items() if op not in _KEPT}
    norm = aten.native_batch_norm.default
    return table | {norm: partial(_any_norm, table[norm])}


def _any_norm(decompose: Callable[..., Any], *args: Any) -> Any:
    """Under `inference_mode`, cuDNN's batch norm arrives as this one."""
    *tensors, is_training, momentum, eps = args
    return decompose(*args) if is_training else FROZEN_NORM(*tensors, momentum, eps)


def decompose_the_rest(graph: Graph) -> None:
    """Break up the operators that were kept whole, but that no kernel has taken."""
    table: Table = select_decomp_table() | {FROZEN_NORM: _scale_and_shift}
    for node in list(graph.nodes):
        if node.target in _KEPT and node.target in table:
            _inline(node, table)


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


def _inline(node: Node, table: Table) -> None:
    target: Any = node.target
    inputs = node.all_input_nodes

    def call(*values: Any) -> Any:
        given = dict(zip(inputs, values, strict=True)).__getitem__
        return target(*map_arg(node.args, given), **map_arg(node.kwargs, given))

    *steps, output = make_fx(call, table)(*map(value, inputs)).graph.nodes
    build, made = Builder(node), dict(zip(steps, inputs, strict=False))
    for step in steps[len(inputs) :]:
        args, kwargs = map_arg((step.args, step.kwargs), made.__getitem__)
        made[step] = build(step.target, *args, **kwargs)
    result: Any = map_arg(output.args[0], made.__getitem__)
    if isinstance(result, Node):
        node.replace_all_uses_with(result)
    else:
        for item in list(node.users):
            item.replace_all_uses_with(result[item.args[1]])

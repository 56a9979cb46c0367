"""Leaves an attention's products to PyTorch, in a form that it can fuse."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.fx import Node
from torch.nn import functional

from autotune.torch.patterns import are_equal, is_pointwise, is_view, value

aten = torch.ops.aten

# A softmax is usually broken up by now, into a maximum, an exponential and a sum.
_SOFTMAX = (aten._softmax.default, aten._safe_softmax.default, aten.exp.default)
_MOST_STEPS = 12


def mask_rows_afterwards(node: Node) -> Node | None:
    """A mask that is the same for all keys only zeroes rows, yet bars PyTorch's fused kernels."""
    names = "query", "key", "value", "attn_mask", "dropout_p", "is_causal"
    given: dict[str, Any] = dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
    mask = given.pop("attn_mask", None)
    if not mask or given.get("is_causal") or not value(node).is_contiguous():
        return None
    rows = value(mask)
    if rows.dtype != torch.bool or rows.dim() < 2 or not are_equal(rows.stride()[-1:], [0]):
        return None
    graph = node.graph
    unmasked = graph.call_function(functional.scaled_dot_product_attention, kwargs=given)
    is_kept = graph.call_method("narrow", (mask, -1, 0, 1))
    result = graph.call_function(torch.where, (is_kept, unmasked, 0))
    result.meta = dict(node.meta)  # PyTorch caches no graph with a method of an unknown value.
    return graph.call_method("contiguous", (result,))


def is_attention(product: Node) -> bool:
    """Whether a softmax is next to the product, or to the one whose gradient it is."""
    number = product.meta.get("seq_nr")
    products = product.graph.find_nodes(op="call_function", target=aten.bmm.default)
    is_backward = product.meta.get("partitioner_tag") == "is_backward"
    forward = (
        next(x for x in products if x.meta.get("seq_nr") == number) if is_backward else product
    )
    return _meets_softmax(forward.users, lambda x: x.users) or _meets_softmax(
        forward.all_input_nodes[:1], lambda x: x.all_input_nodes
    )


def _meets_softmax(start: Iterable[Node], following: Callable[[Node], Iterable[Node]]) -> bool:
    nodes = set(start)
    for _ in range(_MOST_STEPS):
        if any(x.target in _SOFTMAX for x in nodes):
            return True
        nodes = {y for x in nodes if is_pointwise(x) or is_view(x) for y in following(x)}
    return False

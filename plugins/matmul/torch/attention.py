"""Tells the products of an attention, which Inductor must find whole to fuse them."""

from collections.abc import Callable, Iterable

import torch
from torch.fx import Node

from autotune.torch.patterns import is_pointwise, is_view

aten = torch.ops.aten

# A softmax is usually broken up by now, into a maximum, an exponential and a sum.
_SOFTMAX = (aten._softmax.default, aten._safe_softmax.default, aten.exp.default)
_MOST_STEPS = 12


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

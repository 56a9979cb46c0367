"""Takes in the casts around a norm of 16-bit data that runs in float32, as under autocast.

The kernels compute in float32 anyway, so on the 16-bit tensors they round just where the casts did.
"""

from dataclasses import replace
from typing import Any

import torch
from torch.fx import Node

from autotune.plugins.norm.torch.chain import Chain, match_chain
from autotune.plugins.norm.torch.layers import Layer
from autotune.torch.patterns import CAST, original, readers, share_a_checkpoint, value


def widened(node: Node) -> Any:
    """The 16-bit value of which the node is a float32 copy, or None."""
    cast = original(node)
    if cast.target is not CAST or value(cast).dtype != torch.float32:
        return None
    return cast.args[0] if value(cast.args[0]).dtype in (torch.float16, torch.bfloat16) else None


def without_casts(layer: Layer) -> tuple[Layer, Chain] | None:
    """The layer on 16-bit tensors, if they alone are used. Its activation may be on either side."""
    x, gradient = widened(layer.x), layer.gradient
    dtype = value(x).dtype
    is_cast_first = _narrowed(layer.y, dtype)
    wide = Chain.of(layer) if is_cast_first else match_chain(layer)
    y = _narrowed(wide.last, dtype, wide.first_gradient)
    if not y or wide.residual or not all(share_a_checkpoint(layer.node, n) for n in (layer.x, y)):
        return None
    if gradient and wide.grad and wide.first_gradient:
        grad, results = widened(wide.grad), dict(gradient.results)
        if not grad or value(grad).dtype != dtype or wide.first_gradient < y:
            return None
        if 0 in results:
            if not (grad_x := _narrowed(results[0], dtype)):
                return None
            results[0] = grad_x
        gradient = replace(gradient, grad=grad, results=results)
    layer = replace(layer, x=x, y=y, gradient=gradient)
    narrow = replace(wide, last=y, grad=gradient.grad if gradient else None)
    return layer, match_chain(layer) if is_cast_first else narrow


def _narrowed(node: Node, dtype: torch.dtype, besides: Node | None = None) -> Node | None:
    """The node's only reader, if that is a cast to this dtype."""
    users = [user for user in readers(node) if user is not besides]
    is_cast = len(users) == 1 and users[0].target is CAST and value(users[0]).dtype == dtype
    return users[0] if is_cast else None

"""Convolution and its transpose with a fused epilogue, and the gradients. See docs/conv.md."""

from pathlib import Path

import autotune
from autotune.plugins.conv import api, ops

__all__ = [
    "conv1d",
    "conv1d_backward_data",
    "conv1d_backward_weight",
    "conv2d",
    "conv2d_backward_data",
    "conv2d_backward_weight",
    "conv3d",
    "conv3d_backward_data",
    "conv3d_backward_weight",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
]

conv1d = api.forward(1)
conv2d = api.forward(2)
conv3d = api.forward(3)
conv1d_backward_data = api.backward_data(1)
conv2d_backward_data = api.backward_data(2)
conv3d_backward_data = api.backward_data(3)
conv1d_backward_weight = api.backward_weight(1)
conv2d_backward_weight = api.backward_weight(2)
conv3d_backward_weight = api.backward_weight(3)
conv_transpose1d = api.transposed(1)
conv_transpose2d = api.transposed(2)
conv_transpose3d = api.transposed(3)


@autotune.hookimpl
def autotune_families() -> list[autotune.Family]:
    catalog = Path(__file__).parents[2] / "catalog" / "conv.toml"
    return [autotune.Family("conv", ops.ALL, catalog)]


@autotune.hookimpl
def autotune_torch_patterns() -> object:
    from autotune.plugins.conv.torch.patterns import PATTERNS

    return PATTERNS

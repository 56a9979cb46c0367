"""Convolution with a fused epilogue, and its gradients. See docs/conv.md."""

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


@autotune.hookimpl
def autotune_families() -> list[autotune.Family]:
    catalog = Path(__file__).parents[2] / "catalog" / "conv.toml"
    return [autotune.Family("conv", ops.ALL, catalog)]

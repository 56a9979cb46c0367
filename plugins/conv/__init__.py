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

_1D, _2D, _3D = map(api.Convolution, (1, 2, 3))

conv1d = _1D.conv
conv2d = _2D.conv
conv3d = _3D.conv
conv1d_backward_data = _1D.conv_backward_data
conv2d_backward_data = _2D.conv_backward_data
conv3d_backward_data = _3D.conv_backward_data
conv1d_backward_weight = _1D.conv_backward_weight
conv2d_backward_weight = _2D.conv_backward_weight
conv3d_backward_weight = _3D.conv_backward_weight


@autotune.hookimpl
def autotune_families() -> list[autotune.Family]:
    catalog = Path(__file__).parents[2] / "catalog" / "conv.toml"
    return [autotune.Family("conv", ops.ALL, catalog)]

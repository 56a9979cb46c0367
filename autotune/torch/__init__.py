"""The kernels in PyTorch: the back end of `torch.compile`, and functions. See docs/pytorch.md."""

from autotune.torch.compile.backend import register as _register
from autotune.torch.compile.explanation import explain
from autotune.torch.eager.model import accelerate, skipped_layers
from autotune.torch.ops.functional import (
    adaptive_avg_pool2d,
    adaptive_max_pool2d,
    avg_pool2d,
    conv2d,
    max_pool2d,
)
from autotune.torch.package.exporting import export

__all__ = [
    "accelerate",
    "adaptive_avg_pool2d",
    "adaptive_max_pool2d",
    "avg_pool2d",
    "conv2d",
    "explain",
    "export",
    "max_pool2d",
    "skipped_layers",
]

_register()

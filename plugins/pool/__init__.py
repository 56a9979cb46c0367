"""Max, average and adaptive pooling, forward and backward. See docs/pool.md."""

from pathlib import Path

import autotune
from autotune.plugins.pool import api, ops

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool1d_backward",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool2d_backward",
    "adaptive_avg_pool3d",
    "adaptive_avg_pool3d_backward",
    "adaptive_max_pool1d",
    "adaptive_max_pool1d_backward",
    "adaptive_max_pool2d",
    "adaptive_max_pool2d_backward",
    "adaptive_max_pool3d",
    "adaptive_max_pool3d_backward",
    "avg_pool1d",
    "avg_pool1d_backward",
    "avg_pool2d",
    "avg_pool2d_backward",
    "avg_pool3d",
    "avg_pool3d_backward",
    "max_pool1d",
    "max_pool1d_backward",
    "max_pool2d",
    "max_pool2d_backward",
    "max_pool3d",
    "max_pool3d_backward",
]

_1D, _2D, _3D = map(api.Pooling, (1, 2, 3))

max_pool1d = _1D.max_pool
max_pool2d = _2D.max_pool
max_pool3d = _3D.max_pool
max_pool1d_backward = _1D.max_pool_backward
max_pool2d_backward = _2D.max_pool_backward
max_pool3d_backward = _3D.max_pool_backward

avg_pool1d = _1D.avg_pool
avg_pool2d = _2D.avg_pool
avg_pool3d = _3D.avg_pool
avg_pool1d_backward = _1D.avg_pool_backward
avg_pool2d_backward = _2D.avg_pool_backward
avg_pool3d_backward = _3D.avg_pool_backward

adaptive_avg_pool1d = _1D.adaptive_avg_pool
adaptive_avg_pool2d = _2D.adaptive_avg_pool
adaptive_avg_pool3d = _3D.adaptive_avg_pool
adaptive_avg_pool1d_backward = _1D.adaptive_avg_pool_backward
adaptive_avg_pool2d_backward = _2D.adaptive_avg_pool_backward
adaptive_avg_pool3d_backward = _3D.adaptive_avg_pool_backward

adaptive_max_pool1d = _1D.adaptive_max_pool
adaptive_max_pool2d = _2D.adaptive_max_pool
adaptive_max_pool3d = _3D.adaptive_max_pool
adaptive_max_pool1d_backward = _1D.adaptive_max_pool_backward
adaptive_max_pool2d_backward = _2D.adaptive_max_pool_backward
adaptive_max_pool3d_backward = _3D.adaptive_max_pool_backward


@autotune.hookimpl
def autotune_families() -> list[autotune.Family]:
    return [autotune.Family("pool", ops.ALL, Path(__file__).parents[2] / "catalog" / "pool.toml")]


@autotune.hookimpl
def autotune_torch_patterns() -> object:
    from autotune.plugins.pool.torch.patterns import PATTERNS

    return PATTERNS

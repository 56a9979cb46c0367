"""Interpolation to a new size, and its gradient. See docs/resize.md."""

from pathlib import Path

import autotune
from autotune.plugins.resize import ops
from autotune.plugins.resize.api import interpolate, interpolate_backward

__all__ = ["interpolate", "interpolate_backward"]


@autotune.hookimpl
def autotune_families() -> list[autotune.Family]:
    catalog = Path(__file__).parents[2] / "catalog" / "resize.toml"
    return [autotune.Family("resize", [ops.FORWARD, ops.BACKWARD], catalog)]


@autotune.hookimpl
def autotune_torch_patterns() -> object:
    from autotune.plugins.resize.torch.patterns import PATTERNS

    return PATTERNS

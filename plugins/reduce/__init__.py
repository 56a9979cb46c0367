"""Sums, maxima, minima and top-k along one axis. See docs/reduce.md."""

from pathlib import Path

import autotune
from autotune.plugins.reduce import ops
from autotune.plugins.reduce.api import max, min, sum, topk

__all__ = ["max", "min", "sum", "topk"]


@autotune.hookimpl
def autotune_families() -> list[autotune.Family]:
    catalog = Path(__file__).parents[2] / "catalog" / "reduce.toml"
    return [autotune.Family("reduce", ops.ALL, catalog)]


@autotune.hookimpl
def autotune_torch_patterns() -> object:
    from autotune.plugins.reduce.torch.patterns import PATTERNS

    return PATTERNS

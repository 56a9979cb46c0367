"""Batch, group and instance norm, with a fused residual and activation. See docs/norm.md."""

from pathlib import Path

import autotune
from autotune.plugins.norm import ops
from autotune.plugins.norm.api import (
    batch_norm,
    batch_norm_backward,
    group_norm,
    group_norm_backward,
    instance_norm,
    instance_norm_backward,
)

__all__ = [
    "batch_norm",
    "batch_norm_backward",
    "group_norm",
    "group_norm_backward",
    "instance_norm",
    "instance_norm_backward",
]


@autotune.hookimpl
def autotune_families() -> list[autotune.Family]:
    catalog = Path(__file__).parents[2] / "catalog" / "norm.toml"
    return [autotune.Family("norm", list(ops.BY_PROBLEM.values()), catalog)]


@autotune.hookimpl
def autotune_torch_patterns() -> object:
    from autotune.plugins.norm.torch.patterns import PATTERNS

    return PATTERNS

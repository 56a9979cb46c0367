"""Matrix products and linear layers, with a fused epilogue. See docs/matmul.md."""

from pathlib import Path

import autotune
from autotune.plugins.matmul import ops
from autotune.plugins.matmul.api import linear, matmul

__all__ = ["linear", "matmul"]


@autotune.hookimpl
def autotune_families() -> list[autotune.Family]:
    catalog = Path(__file__).parents[2] / "catalog" / "matmul.toml"
    # CubeK's shapes are benchmarks that few models have, and they are most of the catalogue.
    return [autotune.Family("matmul", [ops.MATMUL], catalog, default_problems=["linear"])]


@autotune.hookimpl
def autotune_torch_patterns() -> object:
    from autotune.plugins.matmul.torch.patterns import PATTERNS

    return PATTERNS

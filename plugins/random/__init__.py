"""Random numbers that are the same under every config and on every device. See docs/random.md."""

from pathlib import Path

import autotune
from autotune.plugins.random import ops
from autotune.plugins.random.generator import Generator

__all__ = ["Generator"]


@autotune.hookimpl
def autotune_families() -> list[autotune.Family]:
    catalog = Path(__file__).parents[2] / "catalog" / "random.toml"
    return [autotune.Family("random", ops.ALL, catalog)]

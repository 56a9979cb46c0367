"""Softmax over the rows of a matrix, as an autotune plugin."""

from pathlib import Path

import autotune
from autotune_softmax.op import SOFTMAX, Softmax


@autotune.dispatcher(SOFTMAX, "x")
def softmax(x: autotune.Tensor) -> Softmax:
    """The softmax of each row of a CuPy, PyTorch or NumPy matrix."""
    if len(x.shape) != 2:
        raise ValueError(f"x must be a matrix, not of shape {x.shape}")
    rows, columns = x.shape
    return Softmax(rows, columns, x.dtype)


@autotune.hookimpl
def autotune_families() -> list[autotune.Family]:
    return [autotune.Family("softmax", [SOFTMAX], Path(__file__).with_name("catalog.toml"))]


@autotune.hookimpl
def autotune_torch_patterns() -> object:
    from autotune_softmax.patterns import PATTERNS

    return PATTERNS

"""The public functions."""

from collections.abc import Sequence

from autotune import Array
from autotune.plugins.resize import calls


def interpolate(
    x: Array,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    antialias: bool = False,
    *,
    out: Array | None = None,
) -> Array:
    """A channels-last array at a new `size` or `scale_factor`, by PyTorch's rules."""
    return calls.forward(x, size, scale_factor, mode, align_corners, antialias, out=out)


def interpolate_backward(
    grad: Array,
    input_size: int | Sequence[int],
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    antialias: bool = False,
    *,
    out: Array | None = None,
) -> Array:
    """The gradient of `interpolate`'s input. The options are those of the forward call."""
    return calls.backward(grad, input_size, scale_factor, mode, align_corners, antialias, out=out)

"""From a call's array and options to its problem."""

from typing import Any

from autotune import Tensor, dispatcher, per_axis
from autotune.plugins.resize import ops
from autotune.plugins.resize.problems import Resize, ResizeGradient


@dispatcher(ops.FORWARD, "x", strided=("out",))
def forward(x: Tensor, size: Any, scale_factor: Any, *options: Any, out: Any = None) -> Resize:
    if (size is None) == (scale_factor is None):
        raise ValueError("give either size or scale_factor")
    fields = _fields("x", x, out, scale_factor, *options)
    rank = len(x.shape) - 2
    wanted = () if size is None else per_axis("size", size, rank)
    return Resize(size=x.shape[1:-1], output_size=wanted, **fields)


@dispatcher(ops.BACKWARD, "grad", strided=("out",))
def backward(grad: Tensor, input_size: Any, *options: Any, out: Any = None) -> ResizeGradient:
    fields = _fields("grad", grad, out, *options)
    size = per_axis("input_size", input_size, len(grad.shape) - 2)
    return ResizeGradient(size=size, output_size=grad.shape[1:-1], **fields)


def _fields(
    name: str,
    x: Tensor,
    out: Any,
    scale_factor: Any,
    mode: str,
    align_corners: bool | None,
    antialias: bool,
) -> dict[str, Any]:
    if not 3 <= len(x.shape) <= 5:
        wanted = "(batch, *size, channels), with 1 to 3 axes in its size"
        raise ValueError(f"{name} must have shape {wanted}, not {x.shape}")
    per_axis(f"{name}'s spatial size", x.shape[1:-1], len(x.shape) - 2)
    if align_corners is not None and mode in ("nearest", "nearest-exact"):
        raise ValueError(f"align_corners does not apply to mode {mode!r}")
    is_slice = isinstance(out, Tensor) and not out.is_dense and out.shape[-1] == x.shape[-1]
    return {
        "pitch": (out.pitch or 0) if is_slice else 0,
        "batch": x.shape[0],
        "channels": x.shape[-1],
        "dtype": x.dtype,
        "scale_factor": () if scale_factor is None else scale_factor,
        "mode": mode,
        "align_corners": bool(align_corners),
        "antialias": bool(antialias),
    }

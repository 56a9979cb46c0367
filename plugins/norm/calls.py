"""From a call's arrays and options to its problem."""

from typing import Any

from autotune import FLOATS, Tensor, dispatcher
from autotune.plugins.common.slices import out_pitch, pitch_of
from autotune.plugins.norm import ops
from autotune.plugins.norm.problems import BatchBackward, BatchForward, GroupBackward, GroupForward

_SLICES = "x", "out"
_BACKWARD_SLICES = "x", "grad", "second_grad"
_PARAMETERS = "weight", "bias"
_RUNNING = "running_mean", "running_var"
_BACKWARD_ARRAYS = "grad", "x", "mean", "invstd", *_PARAMETERS, "residual", "mask", "second_grad"


@dispatcher(
    ops.FORWARD, "x", *_PARAMETERS, *_RUNNING, "num_batches_tracked", "residual", strided=_SLICES
)
def forward(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    num_batches_tracked: Tensor | None,
    residual: Tensor | None,
    training: bool,
    activation: str | None,
    cumulative: bool,
    statistics: bool,
    mask: bool,
    out: Any = None,
) -> BatchForward:
    return BatchForward(
        **_layer(x, weight, bias, running_mean, running_var),
        training=training,
        activation=activation,
        residual=residual is not None,
        mask=mask,
        running=running_mean is not None or running_var is not None,
        counted=num_batches_tracked is not None,
        cumulative=cumulative,
        statistics=statistics,
        y_pitch=out_pitch(out, x.shape[-1], x.dtype),
    )


@dispatcher(ops.BACKWARD, *_BACKWARD_ARRAYS, strided=_BACKWARD_SLICES)
def backward(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    mask: Tensor | None,
    second_grad: Tensor | None,
    training: bool,
    activation: str | None,
    grad_residual: bool,
) -> BatchBackward:
    return BatchBackward(
        **_layer(x, weight, bias),
        training=training,
        activation=activation,
        residual=residual is not None,
        mask=mask is not None,
        **_gradients(x, grad, second_grad),
        grad_residual=grad_residual,
    )


@dispatcher(ops.GROUP_FORWARD, "x", *_PARAMETERS, "residual", strided=_SLICES)
def group_forward(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    groups: int | None,
    activation: str | None,
    statistics: bool,
    mask: bool,
    out: Any = None,
) -> GroupForward:
    return GroupForward(
        **_grouped_layer(x, weight, bias, groups),
        activation=activation,
        residual=residual is not None,
        mask=mask,
        statistics=statistics,
        y_pitch=out_pitch(out, x.shape[-1], x.dtype),
    )


@dispatcher(ops.GROUP_BACKWARD, *_BACKWARD_ARRAYS, strided=_BACKWARD_SLICES)
def group_backward(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    mask: Tensor | None,
    second_grad: Tensor | None,
    groups: int | None,
    activation: str | None,
    grad_residual: bool,
) -> GroupBackward:
    return GroupBackward(
        **_grouped_layer(x, weight, bias, groups),
        activation=activation,
        residual=residual is not None,
        mask=mask is not None,
        **_gradients(x, grad, second_grad),
        grad_residual=grad_residual,
    )


def _gradients(x: Tensor, grad: Tensor, second_grad: Tensor | None) -> dict[str, Any]:
    given = {"grad_pitch": grad, "second_grad_pitch": second_grad}
    pitches = {field: out_pitch(each, x.shape[-1], x.dtype) for field, each in given.items()}
    return pitches | {"second_grad": second_grad is not None}


def _grouped_layer(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, groups: int | None
) -> dict[str, Any]:
    """Without `groups` it is an instance norm."""
    layer = _layer(x, weight, bias)
    return layer | {"groups": layer["channels"] if groups is None else groups}


def _layer(
    x: Tensor | None, weight: Tensor | None, bias: Tensor | None, *running: Tensor | None
) -> dict[str, Any]:
    if x is None:
        raise TypeError("x must be an array, not None")
    if x.dtype not in FLOATS:
        raise TypeError(f"x must have dtype {', '.join(FLOATS)}, not {x.dtype}")
    if len(x.shape) < 2:
        raise ValueError(f"x must have shape (batch, ..., channels), not {x.shape}")
    first = next(filter(None, (weight, bias, *running)), None)
    if first and first.shape == x.shape[1:2] != x.shape[-1:]:
        raise ValueError(
            f"x of shape {x.shape} has {x.shape[-1]} channels, but the parameters have "
            f"{x.shape[1]}; PyTorch's order would fit, so move axis 1 of x to the end"
        )
    return {
        "batch": x.shape[0],
        "size": x.shape[1:-1],
        "channels": x.shape[-1],
        "dtype": x.dtype,
        "x_pitch": pitch_of(x),
        "weight": weight is not None,
        "bias": bias is not None,
        "narrow_parameters": first is not None and first.dtype == x.dtype,
    }

"""The public functions. They take channels-last arrays, and follow PyTorch's rules."""

from numbers import Integral, Real

from autotune import Array
from autotune.plugins.norm import calls


def batch_norm(
    x: Array,
    running_mean: Array | None,
    running_var: Array | None,
    weight: Array | None = None,
    bias: Array | None = None,
    training: bool = False,
    momentum: float | None = 0.1,
    eps: float = 1e-5,
    *,
    residual: Array | None = None,
    activation: str | None = None,
    negative_slope: float = 0.01,
    num_batches_tracked: Array | None = None,
    return_statistics: bool = False,
    return_mask: bool = False,
    out: Array | None = None,
) -> Array:
    """`y = activation((x - mean) * invstd * weight + bias + residual)`, over the last axis.

    Training updates the running statistics and `num_batches_tracked` in place. For the backward
    pass, `return_statistics` adds `mean` and `invstd` to the result, and `return_mask` then `mask`.
    """
    scalars = _slope(activation, negative_slope) | {"eps": _eps(eps, positive=training)}
    if training and momentum is not None and running_mean is not None:
        scalars["momentum"] = _number("momentum", momentum)
    return calls.forward(
        *(x, weight, bias, running_mean, running_var, num_batches_tracked, residual),
        *(bool(training), activation, momentum is None, bool(return_statistics), bool(return_mask)),
        out=out,
        **scalars,
    )


def batch_norm_backward(
    grad: Array,
    x: Array,
    mean: Array,
    invstd: Array,
    weight: Array | None,
    bias: Array | None,
    training: bool,
    *,
    residual: Array | None = None,
    activation: str | None = None,
    negative_slope: float = 0.01,
    mask: Array | None = None,
    second_grad: Array | None = None,
    return_grad_residual: bool = False,
    out: Array | None = None,
) -> Array:
    """The gradients of `x`, `weight` and `bias`, and with `return_grad_residual` the residual's.

    The arguments are the forward call's, and `mean` and `invstd` its results. If it had a residual
    and an activation, pass its `mask` or that `residual`. `second_grad` is added to `grad`.
    """
    return calls.backward(
        *(grad, x, mean, invstd, weight, bias, residual, mask, second_grad),
        *(bool(training), activation, bool(return_grad_residual)),
        out=out,
        **_slope(activation, negative_slope),
    )


def group_norm(
    x: Array,
    num_groups: int,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    residual: Array | None = None,
    activation: str | None = None,
    negative_slope: float = 0.01,
    return_statistics: bool = False,
    return_mask: bool = False,
    out: Array | None = None,
) -> Array:
    """As `batch_norm`, with the statistics of each group of neighbouring channels in each sample.

    `mean` and `invstd` have the shape `(batch, num_groups)`.
    """
    return calls.group_forward(
        *(x, weight, bias, residual),
        *(_groups(num_groups), activation, bool(return_statistics), bool(return_mask)),
        out=out,
        eps=_eps(eps),
        **_slope(activation, negative_slope),
    )


def group_norm_backward(
    grad: Array,
    x: Array,
    mean: Array,
    invstd: Array,
    num_groups: int,
    weight: Array | None,
    bias: Array | None,
    *,
    residual: Array | None = None,
    activation: str | None = None,
    negative_slope: float = 0.01,
    mask: Array | None = None,
    second_grad: Array | None = None,
    return_grad_residual: bool = False,
    out: Array | None = None,
) -> Array:
    """The gradients of `group_norm`, as `batch_norm_backward` gives those of `batch_norm`."""
    return calls.group_backward(
        *(grad, x, mean, invstd, weight, bias, residual, mask, second_grad),
        *(_groups(num_groups), activation, bool(return_grad_residual)),
        out=out,
        **_slope(activation, negative_slope),
    )


def instance_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    residual: Array | None = None,
    activation: str | None = None,
    negative_slope: float = 0.01,
    return_statistics: bool = False,
    return_mask: bool = False,
    out: Array | None = None,
) -> Array:
    """As `batch_norm`, with the statistics of each channel in each sample.

    `mean` and `invstd` have the shape `(batch, channels)`.
    """
    return calls.group_forward(
        *(x, weight, bias, residual),
        *(None, activation, bool(return_statistics), bool(return_mask)),
        out=out,
        eps=_eps(eps),
        **_slope(activation, negative_slope),
    )


def instance_norm_backward(
    grad: Array,
    x: Array,
    mean: Array,
    invstd: Array,
    weight: Array | None,
    bias: Array | None,
    *,
    residual: Array | None = None,
    activation: str | None = None,
    negative_slope: float = 0.01,
    mask: Array | None = None,
    second_grad: Array | None = None,
    return_grad_residual: bool = False,
    out: Array | None = None,
) -> Array:
    """The gradients of `instance_norm`, as `batch_norm_backward` gives those of `batch_norm`."""
    return calls.group_backward(
        *(grad, x, mean, invstd, weight, bias, residual, mask, second_grad),
        *(None, activation, bool(return_grad_residual)),
        out=out,
        **_slope(activation, negative_slope),
    )


def _groups(count: object) -> int:
    if isinstance(count, bool) or not isinstance(count, int | Integral):
        raise TypeError(f"num_groups must be an int, not {type(count).__name__}")
    return int(count)


def _eps(eps: object, positive: bool = False) -> float:
    number = _number("eps", eps)
    if not (number > 0 if positive else number >= 0):
        raise ValueError(f"eps must be {'above' if positive else 'at least'} 0, not {eps}")
    return number


def _slope(activation: object, negative_slope: float) -> dict[str, float]:
    is_leaky = isinstance(activation, str) and activation.lower() == "leaky_relu"
    return {"negative_slope": _number("negative_slope", negative_slope)} if is_leaky else {}


def _number(name: str, value: object) -> float:
    if isinstance(value, float | Real):
        return float(value)
    raise TypeError(f"{name} must be a number, not {type(value).__name__}")

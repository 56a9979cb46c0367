"""The public functions."""

from autotune import Array
from autotune.plugins.common.calls import WITHOUT_SCALARS, BatchNorm, epilogue_arguments
from autotune.plugins.matmul import calls


def matmul(
    a: Array,
    b: Array,
    *,
    bias: Array | None = None,
    residual: Array | None = None,
    activation: str | None = None,
    allow_tf32: bool = False,
    out: Array | None = None,
    negative_slope: float = 0.01,
    residual_last: bool = False,
) -> Array:
    """`activation(a @ b + bias + residual)`. Batches broadcast, and either may be a vector."""
    if activation in WITHOUT_SCALARS:  # Unpacking would slow this call.
        return calls.matmul(a, b, bias, residual, activation, residual_last, allow_tf32, out=out)
    _, scalars = epilogue_arguments(None, activation, negative_slope)
    options = activation, residual_last, allow_tf32
    return calls.matmul(a, b, bias, residual, *options, out=out, **scalars)


def linear(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    residual: Array | None = None,
    activation: str | None = None,
    allow_tf32: bool = False,
    out: Array | None = None,
    batch_norm: BatchNorm | None = None,
    negative_slope: float = 0.01,
    residual_last: bool = False,
) -> Array:
    """`activation(batch_norm(x @ weight.T + bias) + residual)`.

    `weight` is `[out, in]`. `batch_norm` is `(mean, var, weight, bias, eps)`.
    """
    if batch_norm is None and activation in WITHOUT_SCALARS:  # Unpacking would slow this call.
        return calls.linear(
            x, weight, bias, residual, activation, residual_last, allow_tf32, out=out
        )
    norm, scalars = epilogue_arguments(batch_norm, activation, negative_slope)
    call = calls.linear_with_norm if norm else calls.linear
    options = activation, residual_last, allow_tf32
    return call(*norm, x, weight, bias, residual, *options, out=out, **scalars)

"""The public functions. Each is made once for 1, 2 and 3 spatial axes.

All take channels-last arrays, and follow PyTorch's rules.
"""

from collections.abc import Callable, Sequence

from autotune import Array
from autotune.plugins.common.calls import WITHOUT_SCALARS, BatchNorm, epilogue_arguments
from autotune.plugins.conv import calls

Size = int | Sequence[int]
Padding = Size | Sequence[tuple[int, int]] | str
Function = Callable[..., Array]


def _named(name: str, function: Function) -> Function:
    """Give a function the name under which the package exports it, for messages and pickles."""
    function.__name__ = function.__qualname__ = name
    function.__module__ = "autotune.plugins.conv"
    return function


def forward(rank: int) -> Function:
    def conv(
        x: Array,
        weight: Array,
        bias: Array | None = None,
        stride: Size = 1,
        padding: Padding = 0,
        dilation: Size = 1,
        groups: int = 1,
        *,
        residual: Array | None = None,
        activation: str | None = None,
        allow_tf32: bool = False,
        out: Array | None = None,
        batch_norm: BatchNorm | None = None,
        negative_slope: float = 0.01,
        residual_last: bool = False,
    ) -> Array:
        """`activation(batch_norm(conv + bias) + residual)`.

        `weight` is `[out, *kernel, in / groups]`. `batch_norm` is `(mean, var, weight, bias, eps)`.
        With `residual_last`, the residual is added after the activation.
        """
        if batch_norm is None and activation in WITHOUT_SCALARS:  # Unpacking would slow this call.
            return calls.forward(
                x,
                weight,
                bias,
                residual,
                rank,
                activation,
                residual_last,
                groups,
                stride,
                padding,
                dilation,
                allow_tf32,
                out=out,
            )
        options = rank, activation, residual_last, groups, stride, padding, dilation, allow_tf32
        norm, scalars = epilogue_arguments(batch_norm, activation, negative_slope)
        call = calls.forward_with_norm if norm else calls.forward
        return call(*norm, x, weight, bias, residual, *options, out=out, **scalars)

    return _named(f"conv{rank}d", conv)


def transposed(rank: int) -> Function:
    def conv_transpose(
        x: Array,
        weight: Array,
        bias: Array | None = None,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        groups: int = 1,
        dilation: Size = 1,
        *,
        residual: Array | None = None,
        activation: str | None = None,
        allow_tf32: bool = False,
        out: Array | None = None,
        batch_norm: BatchNorm | None = None,
        negative_slope: float = 0.01,
        residual_last: bool = False,
    ) -> Array:
        """A transposed convolution with the same epilogue as a forward pass.

        `weight` is `[in, *kernel, out / groups]`.
        """
        window = groups, output_padding, stride, padding, dilation
        options = rank, activation, residual_last, *window, allow_tf32
        norm, scalars = epilogue_arguments(batch_norm, activation, negative_slope)
        call = calls.transposed_with_norm if norm else calls.transposed
        return call(*norm, x, weight, bias, residual, *options, out=out, **scalars)

    return _named(f"conv_transpose{rank}d", conv_transpose)


def backward_data(rank: int) -> Function:
    def conv_backward_data(
        grad: Array,
        weight: Array,
        input_size: Size,
        stride: Size = 1,
        padding: Padding = 0,
        dilation: Size = 1,
        groups: int = 1,
        *,
        allow_tf32: bool = False,
        out: Array | None = None,
    ) -> Array:
        """The gradient of a convolution's input, whose spatial size is `input_size`."""
        options = groups, stride, padding, dilation, allow_tf32
        return calls.data_gradient(grad, weight, rank, input_size, *options, out=out)

    return _named(f"conv{rank}d_backward_data", conv_backward_data)


def backward_weight(rank: int) -> Function:
    def conv_backward_weight(
        x: Array,
        grad: Array,
        kernel_size: Size,
        stride: Size = 1,
        padding: Padding = 0,
        dilation: Size = 1,
        groups: int = 1,
        *,
        allow_tf32: bool = False,
        out: Array | None = None,
    ) -> Array:
        """The gradient of a convolution's weight."""
        options = groups, stride, padding, dilation, allow_tf32
        return calls.weight_gradient(x, grad, rank, kernel_size, *options, out=out)

    return _named(f"conv{rank}d_backward_weight", conv_backward_weight)

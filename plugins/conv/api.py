"""The public functions. Each is made once for 1, 2 and 3 spatial axes.

All take channels-last arrays, and follow PyTorch's rules.
"""

from collections.abc import Callable, Sequence

from autotune import Array
from autotune.plugins.conv import calls

Size = int | Sequence[int]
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
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        *,
        residual: Array | None = None,
        activation: str | None = None,
        allow_tf32: bool = False,
        out: Array | None = None,
    ) -> Array:
        """`activation(conv + bias + residual)`, with weight as `[out, *kernel, in / groups]`."""
        return calls.forward(
            x,
            weight,
            bias,
            residual,
            rank,
            activation,
            groups,
            stride,
            padding,
            dilation,
            allow_tf32,
            out=out,
        )

    return _named(f"conv{rank}d", conv)


def backward_data(rank: int) -> Function:
    def conv_backward_data(
        grad: Array,
        weight: Array,
        input_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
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
        padding: Size | str = 0,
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

"""The public functions. Each is made once for 1, 2 and 3 spatial axes."""

from collections.abc import Sequence
from dataclasses import dataclass

from autotune import Array
from autotune.plugins.conv import calls

Size = int | Sequence[int]


@dataclass(frozen=True)
class Convolution:
    """Convolution over `rank` spatial axes of channels-last arrays, by PyTorch's rules."""

    rank: int

    def conv(
        self,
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
            self.rank,
            activation,
            groups,
            stride,
            padding,
            dilation,
            allow_tf32,
            out=out,
        )

    def conv_backward_data(
        self,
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
        return calls.data_gradient(grad, weight, self.rank, input_size, *options, out=out)

    def conv_backward_weight(
        self,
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
        return calls.weight_gradient(x, grad, self.rank, kernel_size, *options, out=out)

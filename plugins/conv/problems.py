"""The convolution problems: one geometry, and a class for each of its three passes."""

import math
from dataclasses import dataclass
from typing import ClassVar

from autotune import FLOATS, Signature, Tensor, per_axis

ACTIVATIONS = ("relu", "relu6", "silu", "gelu")
DTYPES = (*FLOATS, "tf32")

_INT_LIMIT = 2**31


@dataclass(frozen=True, kw_only=True)
class Conv:
    """An input `(batch, *size, in_channels)` under weights `(out_channels, *kernel_size, ...)`."""

    batch: int = 1
    size: tuple[int, ...]
    in_channels: int
    out_channels: int
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...] = (1,)
    padding: tuple[int, ...] = (0,)
    end_padding: tuple[int, ...] = (0,)
    """More padding after each axis, which "same" needs for a window of even extent."""
    dilation: tuple[int, ...] = (1,)
    groups: int = 1
    dtype: str = "float32"
    """`tf32` stands for float32 arrays whose products may be rounded to TF32."""

    name: ClassVar[str]

    def __post_init__(self) -> None:
        if self.dtype not in DTYPES:
            raise TypeError(f"dtype must be one of {', '.join(DTYPES)}, not {self.dtype}")
        if not 1 <= len(self.size) <= 3:
            raise ValueError(f"size must have 1 to 3 axes, not {len(self.size)}")
        for name in ("batch", "groups", "in_channels", "out_channels"):
            (count,) = per_axis(name, getattr(self, name), 1, least=int(name != "batch"))
            object.__setattr__(self, name, count)
        # One value for each axis, so that equal problems have equal keys.
        for name in ("size", "kernel_size", "stride", "padding", "end_padding", "dilation"):
            sizes = per_axis(name, getattr(self, name), len(self.size), int("padding" not in name))
            object.__setattr__(self, name, sizes)

        for channels, which in ((self.in_channels, "input"), (self.out_channels, "output")):
            if channels % self.groups:
                raise ValueError(
                    f"groups={self.groups} does not divide {channels} {which} channels"
                )
        if min(self.out_size) < 1:
            raise ValueError(
                f"kernel_size {self.kernel_size} with dilation {self.dilation} is larger than "
                f"an input of {self.size} with padding {self.padding}"
            )
        if max(map(sum, zip(self.padded_size, self.stride, strict=True))) >= _INT_LIMIT:
            raise ValueError("size, padding and stride must total less than 2^31")
        if self.filter_size >= _INT_LIMIT:
            raise ValueError("each filter must have fewer than 2^31 weights")

    @property
    def extent(self) -> tuple[int, ...]:
        """The distance that one window covers."""
        return tuple(d * (k - 1) + 1 for k, d in zip(self.kernel_size, self.dilation, strict=True))

    @property
    def padded_size(self) -> tuple[int, ...]:
        axes = zip(self.size, self.padding, self.end_padding, strict=True)
        return tuple(size + 2 * padding + more for size, padding, more in axes)

    @property
    def out_size(self) -> tuple[int, ...]:
        axes = zip(self.padded_size, self.extent, self.stride, strict=True)
        return tuple((size - extent) // stride + 1 for size, extent, stride in axes)

    @property
    def group_inputs(self) -> int:
        return self.in_channels // self.groups

    @property
    def group_outputs(self) -> int:
        return self.out_channels // self.groups

    @property
    def taps(self) -> int:
        return math.prod(self.kernel_size)

    @property
    def filter_size(self) -> int:
        return self.taps * self.group_inputs

    @property
    def is_depthwise(self) -> bool:
        return self.group_inputs == self.group_outputs == 1

    @property
    def stored_dtype(self) -> str:
        return "float32" if self.dtype == "tf32" else self.dtype

    @property
    def input(self) -> Tensor:
        return Tensor((self.batch, *self.size, self.in_channels), self.stored_dtype)

    @property
    def weight(self) -> Tensor:
        return Tensor((self.out_channels, *self.kernel_size, self.group_inputs), self.stored_dtype)

    @property
    def output(self) -> Tensor:
        return Tensor((self.batch, *self.out_size, self.out_channels), self.stored_dtype)

    def tensors(self) -> Signature:
        """The GEMM's operands A and B are the first two inputs."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Forward(Conv):
    """`activation(conv(x, weight) + bias + residual)`."""

    bias: bool = False
    residual: bool = False
    activation: str | None = None

    name: ClassVar[str] = "forward"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.activation is None:
            return
        if not isinstance(self.activation, str) or self.activation.lower() not in ACTIVATIONS:
            raise ValueError(
                f"activation must be one of {', '.join(ACTIVATIONS)}, not {self.activation!r}"
            )
        object.__setattr__(self, "activation", self.activation.lower())

    def tensors(self) -> Signature:
        inputs = {"x": self.input, "weight": self.weight}
        if self.bias:
            inputs["bias"] = Tensor((self.out_channels,), self.stored_dtype)
        if self.residual:
            inputs["residual"] = self.output
        return Signature(inputs, {"y": self.output})


@dataclass(frozen=True, kw_only=True)
class DataGradient(Conv):
    name: ClassVar[str] = "data_gradient"

    def tensors(self) -> Signature:
        return Signature({"grad": self.output, "weight": self.weight}, {"grad_x": self.input})


@dataclass(frozen=True, kw_only=True)
class WeightGradient(Conv):
    name: ClassVar[str] = "weight_gradient"

    def tensors(self) -> Signature:
        return Signature({"grad": self.output, "x": self.input}, {"grad_weight": self.weight})

"""The convolution problems: one geometry, and a class for each of its three passes."""

import itertools
import math
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from autotune import FLOATS, Signature, Tensor, per_axis

ACTIVATIONS = ("relu", "relu6", "silu", "gelu", "hardswish", "leaky_relu", "mish", "sigmoid")
NORM_TENSORS = ("norm_mean", "norm_var", "norm_weight", "norm_bias")
DTYPES = (*FLOATS, "tf32")

_INT_LIMIT = 2**31


def normalise_geometry(conv: Any, extra_padding: str) -> None:
    """Check a new problem's fields, and give each size one value for each axis.

    Equal problems then have equal keys in the cache.
    """
    if conv.dtype not in DTYPES:
        raise TypeError(f"dtype must be one of {', '.join(DTYPES)}, not {conv.dtype}")
    if not 1 <= len(conv.size) <= 3:
        raise ValueError(f"size must have 1 to 3 axes, not {len(conv.size)}")
    for name in ("batch", "groups", "in_channels", "out_channels"):
        (count,) = per_axis(name, getattr(conv, name), 1, least=int(name != "batch"))
        object.__setattr__(conv, name, count)
    for name in ("size", "kernel_size", "stride", "padding", extra_padding, "dilation"):
        sizes = per_axis(name, getattr(conv, name), len(conv.size), int("padding" not in name))
        object.__setattr__(conv, name, sizes)
    for channels, which in ((conv.in_channels, "input"), (conv.out_channels, "output")):
        if channels % conv.groups:
            raise ValueError(f"groups={conv.groups} does not divide {channels} {which} channels")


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
        normalise_geometry(self, "end_padding")
        if min(self.out_size) < 1:
            raise ValueError(
                f"kernel_size {self.kernel_size} with dilation {self.dilation} is larger than "
                f"an input of {self.size} with padding {self.padding}"
            )
        self.require_limits()

    def require_limits(self) -> None:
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
class Epilogue:
    """`activation(batch_norm(result + bias) + residual)`, where each step is optional.

    The norm's `eps` and leaky ReLU's `negative_slope` are run-time scalars.
    """

    bias: bool = False
    residual: bool = False
    activation: str | None = None
    batch_norm: bool = False
    norm_weight: bool = True
    norm_bias: bool = True
    norm_float32: bool = False
    """Whether the norm's tensors are float32 although the others are 16-bit floats."""

    def normalise_epilogue(self, dtype: str) -> None:
        if not self.batch_norm:
            object.__setattr__(self, "norm_weight", True)
            object.__setattr__(self, "norm_bias", True)
        if not (self.batch_norm and dtype in ("float16", "bfloat16")):
            object.__setattr__(self, "norm_float32", False)
        if self.activation is None:
            return
        if not isinstance(self.activation, str) or self.activation.lower() not in ACTIVATIONS:
            raise ValueError(
                f"activation must be one of {', '.join(ACTIVATIONS)}, not {self.activation!r}"
            )
        object.__setattr__(self, "activation", self.activation.lower())

    @property
    def epilogue_fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(Epilogue)}

    def signature(self, x: Tensor, weight: Tensor, y: Tensor) -> Signature:
        inputs = {"x": x, "weight": weight}
        scalars: dict[str, np.generic] = {}
        real = np.float64 if y.dtype == "float64" else np.float32
        if self.bias:
            inputs["bias"] = Tensor(y.shape[-1:], y.dtype)
        if self.residual:
            inputs["residual"] = y
        if self.batch_norm:
            per_channel = Tensor(y.shape[-1:], "float32" if self.norm_float32 else y.dtype)
            present = True, True, self.norm_weight, self.norm_bias
            inputs |= dict.fromkeys(itertools.compress(NORM_TENSORS, present), per_channel)
            scalars["eps"] = real(1e-5)
        if self.activation == "leaky_relu":
            scalars["negative_slope"] = real(0.01)
        return Signature(inputs, {"y": y}, scalars)


@dataclass(frozen=True, kw_only=True)
class Forward(Epilogue, Conv):
    name: ClassVar[str] = "forward"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.normalise_epilogue(self.dtype)

    def tensors(self) -> Signature:
        return self.signature(self.input, self.weight, self.output)


@dataclass(frozen=True, kw_only=True)
class Flipped(Forward):
    """A data gradient as a forward pass, whose padding stands for no pixel and not for a zero."""


@dataclass(frozen=True, kw_only=True)
class DataGradient(Conv):
    name: ClassVar[str] = "data_gradient"

    @property
    def confines_infinite_weights(self) -> bool:
        """Whether such a weight harms only the outputs that it reaches.

        In narrower floats the test costs up to 7%, and far more once a scaled gradient overflows.
        Only a transposed convolution pays that.
        """
        return self.dtype in ("float32", "float64") or isinstance(self, Epilogue)

    def tensors(self) -> Signature:
        return Signature({"grad": self.output, "weight": self.weight}, {"grad_x": self.input})


@dataclass(frozen=True, kw_only=True)
class WeightGradient(Conv):
    name: ClassVar[str] = "weight_gradient"

    def tensors(self) -> Signature:
        return Signature({"grad": self.output, "x": self.input}, {"grad_weight": self.weight})

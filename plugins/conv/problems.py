"""The convolution problems: one geometry, and a class for each of its three passes."""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar

from autotune import FLOATS, Signature, Tensor, layout_field, per_axis
from autotune.plugins.common.calls import WITHOUT_SCALARS
from autotune.plugins.common.epilogue import Epilogue
from autotune.plugins.common.slices import normalise_pitch

DTYPES = (*FLOATS, "tf32")
THIN_CHANNELS = 8
"""A weight gradient with no more on one side, such as a stem's, has a kernel of its own."""

_INT_LIMIT = 2**31
_LEAST = {"padding": 0, "output_padding": 0, "end_padding": -_INT_LIMIT}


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
        sizes = per_axis(name, getattr(conv, name), len(conv.size), _LEAST.get(name, 1))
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
    """How much more padding each axis has after it than before. A causal layer's is negative."""
    dilation: tuple[int, ...] = (1,)
    groups: int = 1
    dtype: str = "float32"
    """`tf32` stands for float32 arrays whose products may be rounded to TF32."""

    name: ClassVar[str]

    def __post_init__(self) -> None:
        normalise_geometry(self, "end_padding")
        if min(after for _, after in self.pads) < 0:
            raise ValueError(f"end_padding {self.end_padding} removes more than the padding")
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
    def pads(self) -> tuple[tuple[int, int], ...]:
        """The padding before and after each axis."""
        axes = zip(self.padding, self.end_padding, strict=True)
        return tuple((padding, padding + more) for padding, more in axes)

    @property
    def padded_size(self) -> tuple[int, ...]:
        return tuple(size + sum(pads) for size, pads in zip(self.size, self.pads, strict=True))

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
class Forward(Epilogue, Conv):
    x_pitch: int = layout_field(0)
    """The elements from pixel to pixel, if the input is a slice of a wider array's channels."""
    broadcast_residual: bool = layout_field(False)
    """Whether the residual has one pixel for each sample, which is added to all of its outputs."""

    name: ClassVar[str] = "forward"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.normalise_epilogue(self.dtype)
        normalise_pitch(self, "x_pitch", self.input)
        normalise_pitch(self, "residual_pitch", self.output)
        normalise_pitch(self, "y_pitch", self.output)
        if not self.residual or max(self.out_size) == 1:
            object.__setattr__(self, "broadcast_residual", False)
        if self.broadcast_residual and math.prod(self.out_size) >= _INT_LIMIT:
            raise ValueError("a residual can be broadcast over fewer than 2^31 pixels")

    def tensors(self) -> Signature:
        found = self.signature(self.output, x=self.input.pitched(self.x_pitch), weight=self.weight)
        if not self.broadcast_residual:
            return found
        rows = Tensor((self.batch, *[1] * len(self.size), self.out_channels), self.stored_dtype)
        return replace(
            found, inputs={**found.inputs, "residual": rows.pitched(self.residual_pitch)}
        )


@dataclass(frozen=True, kw_only=True)
class WithPrologue(Forward):
    """A forward pass over `input_activation(x * input_scale + input_shift)`, or over `x * gate`.

    That value is rounded to the dtype, and only then padded.
    """

    gated: bool = False
    """Whether x has a gate, with a row for each sample, in place of the scale and the shift."""
    input_activation: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        allowed = (None,) if self.gated else WITHOUT_SCALARS
        if self.input_activation not in allowed:
            raise ValueError(
                f"input_activation must be one of {allowed}, not {self.input_activation!r}"
            )

    @property
    def factors(self) -> dict[str, Tensor]:
        if self.gated:
            shape = self.batch, *[1] * len(self.size), self.in_channels
            return {"gate": Tensor(shape, self.stored_dtype)}
        vector = Tensor((self.in_channels,), "float64" if self.dtype == "float64" else "float32")
        return {"input_scale": vector, "input_shift": vector}

    @cached_property
    def plain(self) -> Forward:
        """The layer that follows the prologue."""
        shared = {field.name: getattr(self, field.name) for field in fields(Forward)}
        return replace(Forward(**shared), x_pitch=0)

    def tensors(self) -> Signature:
        found = super().tensors()
        return replace(found, inputs={**found.inputs, **self.factors})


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
    x_pitch: int = layout_field(0)
    """As in `Forward`."""

    name: ClassVar[str] = "weight_gradient"

    def __post_init__(self) -> None:
        super().__post_init__()
        normalise_pitch(self, "x_pitch", self.input)
        # The kernels for these layers read dense rows, and are worth the copy.
        if self.is_depthwise or min(self.in_channels, self.out_channels) <= THIN_CHANNELS:
            object.__setattr__(self, "x_pitch", 0)

    def tensors(self) -> Signature:
        inputs = {"grad": self.output, "x": self.input.pitched(self.x_pitch)}
        return Signature(inputs, {"grad_weight": self.weight})

"""Transposed convolution, which runs as a data gradient with the forward pass's epilogue."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from autotune import Algorithm, Device, Plan, Signature, Tensor
from autotune.plugins.common.epilogue import Epilogue
from autotune.plugins.common.slices import normalise_pitch
from autotune.plugins.conv.problems import DataGradient, normalise_geometry


@dataclass(frozen=True, kw_only=True)
class FusedDataGradient(Epilogue, DataGradient):
    """A data gradient with an epilogue, under the operand names of a transposed convolution."""

    def __post_init__(self) -> None:
        """`Transposed` has normalised the fields. Its `end_padding` is negative where an output
        padding adds pixels that start no window."""
        self.require_limits()

    def tensors(self) -> Signature:
        return self.signature(self.input, x=self.output, weight=self.weight)


@dataclass(frozen=True, kw_only=True)
class Transposed(Epilogue):
    """An input `(batch, *size, in_channels)` under weights `(in_channels, *kernel_size, ...)`."""

    batch: int = 1
    size: tuple[int, ...]
    in_channels: int
    out_channels: int
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...] = (1,)
    padding: tuple[int, ...] = (0,)
    output_padding: tuple[int, ...] = (0,)
    dilation: tuple[int, ...] = (1,)
    groups: int = 1
    dtype: str = "float32"

    def __post_init__(self) -> None:
        normalise_geometry(self, "output_padding")
        self.normalise_epilogue(self.dtype)
        limits = map(max, self.stride, self.dilation)
        if any(map(int.__ge__, self.output_padding, limits)):
            raise ValueError(
                f"output_padding {self.output_padding} must be smaller than the stride "
                f"{self.stride} or the dilation {self.dilation}"
            )
        if min(self.out_size) < 1:
            raise ValueError(f"padding {self.padding} leaves an output of size {self.out_size}")
        if max(self.out_size) >= 2**31:
            raise ValueError(f"an output of size {self.out_size} must be below 2^31 on each axis")
        dtype = "float32" if self.dtype == "tf32" else self.dtype
        for field in ("residual_pitch", "y_pitch"):
            normalise_pitch(
                self, field, Tensor((self.batch, *self.out_size, self.out_channels), dtype)
            )
        self.tensors()  # checks the limits of the kernels

    @property
    def out_size(self) -> tuple[int, ...]:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return tuple(
            (size - 1) * stride + dilation * (kernel - 1) + 1 - 2 * padding + more
            for size, more, kernel, stride, padding, dilation in zip(
                self.size, self.output_padding, *window, strict=True
            )
        )

    @cached_property
    def gradient(self) -> FusedDataGradient:
        """The problem that the kernels see, in which input and output have changed places."""
        pairs = zip(self.output_padding, self.stride, strict=True)
        return FusedDataGradient(
            batch=self.batch,
            size=self.out_size,
            in_channels=self.out_channels,
            out_channels=self.in_channels,
            kernel_size=self.kernel_size,
            stride=self.stride,
            padding=self.padding,
            end_padding=tuple(more % stride - more for more, stride in pairs),
            dilation=self.dilation,
            groups=self.groups,
            dtype=self.dtype,
            **self.epilogue_fields,
        )

    def tensors(self) -> Signature:
        return self.gradient.tensors()


def algorithm(data_gradient: Algorithm) -> Algorithm:
    def plan(conv: Transposed, device: Device, **params: Any) -> Plan:
        return data_gradient.plan(conv.gradient, device, **params)

    return Algorithm(plan, data_gradient.space, estimate=data_gradient.estimate)

"""The numbering of pixels in pixels.cuh, and the im2col tensor maps that follow it."""

import math
from typing import NamedTuple

from autotune import Divisor, TensorMap, require
from autotune.plugins.conv.common.geometry import (
    INDEX32_LIMIT,
    geometry_of,
)
from autotune.plugins.conv.problems import Conv

MAX_COPY_PIXELS = 256


def row_bytes(conv: Conv, channels: int) -> int:
    """The bytes that one TMA load takes of each pixel, if pixels have that many channels."""
    return math.gcd(channels * conv.input.itemsize, 128)


class PixelGrid(NamedTuple):
    """Pixels numbered through images of `height` by `width`, the output's size or more."""

    conv: Conv
    height: int
    width: int

    @classmethod
    def over(cls, conv: Conv, padded_axes: int) -> "PixelGrid":
        """The last `padded_axes` include the padding on one side, which a halo needs."""
        geometry = geometry_of(conv)
        size = list(geometry.out_size)
        for axis in range(-min(padded_axes, len(conv.size)), 0):
            require(conv.stride[axis] == 1, "a halo needs a stride of 1")
            size[axis] = conv.padded_size[axis] - conv.padding[axis]
            require(geometry.out_size[axis] <= size[axis], "the padding is too wide")
        require(conv.batch * math.prod(size) < INDEX32_LIMIT, "there are too many pixels")
        return cls(conv, *size)

    @property
    def pixels(self) -> int:
        return self.conv.batch * self.height * self.width

    @property
    def argument(self) -> tuple[Divisor, Divisor, int]:
        return Divisor(self.width), Divisor(self.height), self.pixels

    def inputs(self, name: str, pixels: int) -> TensorMap:
        """A map that loads the input at one tap for that many output pixels."""
        conv, geometry = self.conv, geometry_of(self.conv)
        first = tuple(-padding for padding in geometry.padding)
        return self._map(name, conv.in_channels, geometry.in_size, first, geometry.stride, pixels)

    def outputs(self, name: str, pixels: int) -> TensorMap:
        """A map that loads that many pixels of the output's gradient, with zeros on padding."""
        size = geometry_of(self.conv).out_size
        return self._map(name, self.conv.out_channels, size, (0, 0), (1, 1), pixels)

    def _map(
        self,
        name: str,
        channels: int,
        size: tuple[int, ...],
        first: tuple[int, ...],
        stride: tuple[int, ...],
        pixels: int,
    ) -> TensorMap:
        conv, (rows, columns) = self.conv, size
        itemsize, copied_bytes = conv.input.itemsize, row_bytes(conv, channels)
        axes = zip(first, (self.height, self.width), stride, size, strict=True)
        last = tuple(start + (count - 1) * step - (end - 1) for start, count, step, end in axes)
        require(min(last) >= -128, "the window is too large for a tensor map")
        return TensorMap(
            name,
            conv.dtype,
            shape=(channels, columns, rows, conv.batch),
            strides=tuple(channels * itemsize * count for count in (1, columns, rows * columns)),
            box=(copied_bytes // itemsize, pixels),
            swizzle=copied_bytes,
            steps=(1, *stride[::-1], 1),
            corners=(first[::-1], last[::-1]),
        )

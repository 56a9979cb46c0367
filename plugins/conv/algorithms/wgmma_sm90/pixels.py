"""The numbering of pixels in pixels.cuh, and the tensor maps that follow it."""

from typing import NamedTuple

from autotune import Divisor, TensorMap, require
from autotune.plugins.conv.algorithms.wgmma_sm90.stencil import Axis, stencil_of
from autotune.plugins.conv.common.geometry import INDEX32_LIMIT, ceil_div, geometry_of
from autotune.plugins.conv.problems import Conv

MAX_COPY_PIXELS = 256


def row_bytes(conv: Conv, channels: int, padded: bool = False) -> int:
    """The bytes that one TMA load takes of each pixel, if a group has that many channels.

    Wide rows load faster, but under many taps the products of the zeros that pad them cost more,
    unless the MMA is `padded` to 64 channels anyway.
    """
    size = channels * geometry_of(conv).itemsize
    if size <= 128:
        return max(1 << (size - 1).bit_length(), 32)
    wasteful = ceil_div(size, 128) * 128 > 1.15 * ceil_div(size, 64) * 64
    return 64 if wasteful and conv.taps > 1 and not padded else 128


class PixelGrid(NamedTuple):
    """Pixels numbered through images of `height` by `width`: the stencil's steps, or more."""

    conv: Conv
    height: int
    width: int

    @classmethod
    def over(cls, conv: Conv, halo_y: bool, halo_x: bool) -> "PixelGrid":
        stencil = stencil_of(conv)
        grid = cls(conv, _length(stencil.y, halo_y), _length(stencil.x, halo_x))
        require(grid.pixels < INDEX32_LIMIT, "there are too many pixels")
        return grid

    @property
    def pixels(self) -> int:
        return self.conv.batch * self.height * self.width

    @property
    def argument(self) -> tuple[Divisor, Divisor, int]:
        return Divisor(self.width), Divisor(self.height), self.pixels

    def source_map(self, name: str, row: int, pixels: int) -> TensorMap:
        """A map that loads `row` bytes of the source, at one tap, for that many pixels."""
        y, x, group_sources, _ = stencil_of(self.conv)
        channels, first = group_sources * self.conv.groups, (-y.padding, -x.padding)
        size, stride = (y.source, x.source), (y.stride, x.stride)
        return self._map(name, channels, size, first, stride, row, pixels)

    def gradient_map(self, name: str, row: int, pixels: int) -> TensorMap:
        """A map that loads that many pixels of the output's gradient, with zeros on padding."""
        size = geometry_of(self.conv).out_size
        return self._map(name, self.conv.out_channels, size, (0, 0), (1, 1), row, pixels)

    def _map(
        self,
        name: str,
        channels: int,
        size: tuple[int, ...],
        first: tuple[int, ...],
        stride: tuple[int, ...],
        row: int,
        pixels: int,
    ) -> TensorMap:
        conv, geometry, (rows, columns) = self.conv, geometry_of(self.conv), size
        pitch, box = channels * geometry.itemsize, (row // geometry.itemsize, pixels)
        if geometry.pointwise:
            return TensorMap(name, conv.dtype, (channels, self.pixels), (pitch,), box, swizzle=row)
        axes = zip(first, (self.height, self.width), stride, size, strict=True)
        last = tuple(start + (count - 1) * step - (end - 1) for start, count, step, end in axes)
        require(min(last) >= -128 and max(last) < 128, "the window is too large for a tensor map")
        return TensorMap(
            name,
            conv.dtype,
            shape=(channels, columns, rows, conv.batch),
            strides=(pitch, pitch * columns, pitch * columns * rows),
            box=box,
            swizzle=row,
            steps=(1, *stride[::-1], 1),
            corners=(first[::-1], last[::-1]),
        )


def _length(axis: Axis, halo: bool) -> int:
    """With a halo, a footprint that runs off the end of a row must find the next row's padding."""
    if not halo:
        return axis.steps
    require(axis.stride == 1, "a halo needs a stride of 1")
    return max(axis.source + axis.padding, axis.span(axis.steps) - max(axis.padding, 0), axis.steps)

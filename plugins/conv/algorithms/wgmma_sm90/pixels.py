"""The numbering of pixels in pixels.cuh, and the tensor maps that follow it."""

import itertools
import math
import operator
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
    """Pixels numbered through images of that `size`: the stencil's steps, or more."""

    conv: Conv
    size: tuple[int, ...]

    @classmethod
    def over(cls, conv: Conv, halo_axes: int) -> "PixelGrid":
        """The last `halo_axes` axes have a halo."""
        axes = enumerate(reversed(stencil_of(conv).axes))
        return cls.of(conv, tuple(_length(axis, i < halo_axes) for i, axis in axes)[::-1])

    @classmethod
    def of(cls, conv: Conv, size: tuple[int, ...]) -> "PixelGrid":
        grid = cls(conv, size)
        require(grid.pixels < INDEX32_LIMIT, "there are too many pixels")
        return grid

    @property
    def pixels(self) -> int:
        return self.conv.batch * math.prod(self.size)

    @property
    def argument(self) -> tuple[tuple[Divisor, ...], int]:
        return tuple(map(Divisor, self.size)), self.pixels

    def source_map(self, name: str, row: int, pixels: int) -> TensorMap:
        """A map that loads `row` bytes of the source, at one tap, for that many pixels."""
        axes, group_sources, _ = stencil_of(self.conv)
        size, first, stride = zip(*((a.source, -a.padding, a.stride) for a in axes), strict=True)
        return self._map(name, group_sources * self.conv.groups, size, first, stride, row, pixels)

    def source_box_map(self, name: str, row: int, box: tuple[int, int]) -> TensorMap:
        """A map that loads `row` bytes of each of the source's pixels in a box of one plane."""
        axes, group_sources, _ = stencil_of(self.conv)
        size, itemsize = tuple(axis.source for axis in axes), geometry_of(self.conv).itemsize
        images = self._images(name, group_sources * self.conv.groups, size)
        sides = row // itemsize, *box[::-1], *(1,) * (len(size) - 1)
        return TensorMap(name, self.conv.dtype, *images, sides, swizzle=row)

    def result_map(self, row: int, box: tuple[int, ...]) -> TensorMap:
        """A map that stores `row` bytes of the result's pixels: a run, or a box of one plane."""
        ((name, result),) = self.conv.tensors().outputs.items()
        size = tuple(axis.steps for axis in stencil_of(self.conv).axes)
        shape, strides = self._images(name, result.shape[-1], size)
        if len(box) == 1:
            shape, strides = (shape[0], math.prod(shape[1:])), strides[:1]
        sides = row // result.itemsize, *box[::-1], *(1,) * (len(shape) - len(box) - 1)
        return TensorMap(name, result.dtype, shape, strides, sides, swizzle=row)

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
        conv, geometry = self.conv, geometry_of(self.conv)
        shape, strides = self._images(name, channels, size)
        box = row // geometry.itemsize, pixels
        if geometry.pointwise:
            return TensorMap(
                name, conv.dtype, (channels, self.pixels), strides[:1], box, swizzle=row
            )
        axes = zip(first, self.size, stride, size, strict=True)
        last = tuple(start + (count - 1) * step - (end - 1) for start, count, step, end in axes)
        limit = 2 ** (16 // len(size) - 1)  # The axes share 16 bits for a corner, and for a tap.
        fits = min(first + last) >= -limit and max(first + last) < limit
        require(fits and max(conv.extent) < 2 * limit, "the window is too large for a tensor map")
        return TensorMap(
            name,
            conv.dtype,
            shape,
            strides,
            box,
            swizzle=row,
            steps=(1, *stride[::-1], 1),
            corners=(first[::-1], last[::-1]),
        )

    def _images(
        self, name: str, channels: int, size: tuple[int, ...]
    ) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The shape and the strides of a map over a batch of images."""
        pitch = geometry_of(self.conv).pitches[name] * geometry_of(self.conv).itemsize
        strides = itertools.accumulate(size[::-1], operator.mul, initial=pitch)
        return (channels, *size[::-1], self.conv.batch), tuple(strides)


def _length(axis: Axis, halo: bool) -> int:
    """With a halo, a footprint that runs off the end of a row must find the next row's padding."""
    if not halo:
        return axis.steps
    require(axis.stride == 1, "a halo needs a stride of 1")
    return max(axis.source + axis.padding, axis.span(axis.steps) - max(axis.padding, 0), axis.steps)

"""The numbering of pixels in pixels.cuh, and the tensor maps that follow it."""

import itertools
import math
import operator
from functools import lru_cache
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

    def source_map(self, row: int, pixels: int) -> TensorMap:
        """A map that loads `row` bytes of the source, at one tap, for that many pixels."""
        conv, geometry, axes = self.conv, geometry_of(self.conv), stencil_of(self.conv).axes
        name, box = geometry.operands[0], (row // geometry.itemsize, pixels)
        shape, strides = self._layout(name, flat=geometry.pointwise)
        if geometry.pointwise:
            return TensorMap(name, conv.dtype, shape, strides, box, swizzle=row)
        first = tuple(-axis.padding for axis in reversed(axes))
        last = tuple(
            (count - 1) * axis.stride - axis.padding - (axis.source - 1)
            for axis, count in zip(reversed(axes), reversed(self.size), strict=True)
        )
        limit = 2 ** (16 // len(axes) - 1)  # The axes share 16 bits for a corner, and for a tap.
        fits = min(first + last) >= -limit and max(first + last) < limit
        require(fits and max(conv.extent) < 2 * limit, "the window is too large for a tensor map")
        steps = 1, *(axis.stride for axis in reversed(axes)), 1
        return TensorMap(
            name, conv.dtype, shape, strides, box, swizzle=row, steps=steps, corners=(first, last)
        )

    def source_box_map(self, row: int, box: tuple[int, int]) -> TensorMap:
        """A map that loads `row` bytes of each of the source's pixels in a box of one plane."""
        return self._tiled_map(geometry_of(self.conv).operands[0], self.conv.dtype, row, box)

    def result_map(self, row: int, box: tuple[int, ...]) -> TensorMap:
        """A map that stores `row` bytes of the result's pixels: a run, or a box of one plane."""
        (name,) = self.conv.tensors().outputs
        return self._tiled_map(name, self.conv.stored_dtype, row, box)

    def _tiled_map(self, name: str, dtype: str, row: int, box: tuple[int, ...]) -> TensorMap:
        shape, strides = self._layout(name, flat=len(box) == 1)
        sides = row // geometry_of(self.conv).itemsize, *box[::-1], 1, 1
        return TensorMap(name, dtype, shape, strides, sides[: len(shape)], swizzle=row)

    def _layout(self, name: str, flat: bool) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The shape and the strides of a map over a tensor's images, or over its pixels."""
        geometry, (batch, *size, channels) = geometry_of(self.conv), _shapes(self.conv)[name]
        size = [1] * (len(self.size) - len(size)) + size
        outer = [batch * math.prod(size)] if flat else [*size[::-1], batch]
        pitch = geometry.pitches[name] * geometry.itemsize
        strides = itertools.accumulate(outer[:-1], operator.mul, initial=pitch)
        return (channels, *outer), tuple(strides)


@lru_cache(maxsize=64)
def _shapes(conv: Conv) -> dict[str, tuple[int, ...]]:
    return {name: tensor.shape for name, tensor in conv.tensors().tensors.items()}


def _length(axis: Axis, halo: bool) -> int:
    """With a halo, a footprint that runs off the end of a row must find the next row's padding."""
    if not halo:
        return axis.steps
    require(axis.stride == 1, "a halo needs a stride of 1")
    return max(axis.source + axis.padding, axis.span(axis.steps) - max(axis.padding, 0), axis.steps)

"""The forward pass and the data gradient as a stencil over a source image. See stencil.cuh."""

import itertools
import math
from functools import lru_cache
from typing import NamedTuple

from autotune import require
from autotune.plugins.conv.common.geometry import ceil_div, geometry_of
from autotune.plugins.conv.problems import Conv, DataGradient

_MAX_STRIDE = 8
_MAX_REACH = 127


class Axis(NamedTuple):
    """The stencil along one axis. The first four fields are the kernels' `Footprint`."""

    phases: int
    stride: int
    padding: int
    extent: int
    source: int
    """The size of the source image."""
    steps: int
    taps: tuple[int, ...]
    """The number of taps in each phase."""

    def span(self, steps: int) -> int:
        """The source pixels that so many consecutive steps read."""
        return (steps - 1) * self.stride + self.extent


class Stencil(NamedTuple):
    y: Axis
    x: Axis
    group_sources: int
    group_results: int

    @property
    def footprints(self) -> tuple[tuple[int, ...], ...]:
        return self.y[:4], self.x[:4]

    @property
    def phase_taps(self) -> list[int]:
        """The number of taps in each phase."""
        return list(map(math.prod, itertools.product(self.y.taps, self.x.taps)))


@lru_cache(maxsize=64)
def stencil_of(conv: Conv) -> Stencil:
    """A weight gradient has the stencil of its forward pass."""
    require(len(conv.size) <= 2, "there are three axes")
    reach = max(*conv.extent, *map(sum, zip(conv.padding, conv.end_padding, strict=True)))
    require(reach <= _MAX_REACH and max(conv.stride) <= _MAX_STRIDE, "the window is too large")
    if isinstance(conv, DataGradient):
        y, x = (_backward_axis(conv, axis) for axis in (0, 1))
        return Stencil(y, x, conv.group_outputs, conv.group_inputs)
    y, x = (_forward_axis(conv, axis) for axis in (0, 1))
    return Stencil(y, x, conv.group_inputs, conv.group_outputs)


def _forward_axis(conv: Conv, axis: int) -> Axis:
    geometry = geometry_of(conv)
    window = geometry.stride[axis], geometry.padding[axis], geometry.extent[axis]
    sizes = geometry.in_size[axis], geometry.out_size[axis]
    return Axis(1, *window, *sizes, (geometry.kernel_size[axis],))


def _backward_axis(conv: Conv, axis: int) -> Axis:
    geometry = geometry_of(conv)
    stride, size, padding = geometry.stride[axis], geometry.in_size[axis], geometry.padding[axis]
    reaches = range(padding, padding - geometry.extent[axis], -geometry.dilation[axis])
    phases = [
        [(remainder + reach) // stride for reach in reaches if (remainder + reach) % stride == 0]
        for remainder in range(min(stride, size))
    ]
    offsets = list(itertools.chain(*phases))
    require(offsets, "no tap reaches the input")
    window = 1, -min(offsets), max(offsets) - min(offsets) + 1
    sizes = geometry.out_size[axis], ceil_div(size, stride)
    return Axis(len(phases), *window, *sizes, tuple(map(len, phases)))

"""The forward pass and the data gradient as a stencil over a source image. See stencil.cuh."""

import itertools
import math
from functools import lru_cache
from typing import NamedTuple

from autotune import require
from autotune.plugins.conv.common.geometry import ceil_div, geometry_of
from autotune.plugins.conv.problems import Conv, DataGradient

_MAX_STRIDE = 8
_MAX_EXTENT = 255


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
    axes: tuple[Axis, ...]
    group_sources: int
    group_results: int

    @property
    def footprints(self) -> tuple[tuple[int, ...], ...]:
        return tuple(axis[:4] for axis in self.axes)

    def phase_taps(self, outer_axes: int = 3) -> list[int]:
        """The number of taps in each phase, if only that many axes count more than one."""
        counts = (
            axis.taps if number < outer_axes else [min(taps, 1) for taps in axis.taps]
            for number, axis in enumerate(self.axes)
        )
        return list(map(math.prod, itertools.product(*counts)))


@lru_cache(maxsize=64)
def stencil_of(conv: Conv) -> Stencil:
    small = max(conv.extent) <= _MAX_EXTENT and max(conv.stride) <= _MAX_STRIDE
    require(small, "the window is too large")
    axes = range(len(geometry_of(conv).in_size))
    if isinstance(conv, DataGradient):
        backward = tuple(_backward_axis(conv, axis) for axis in axes)
        return Stencil(backward, conv.group_outputs, conv.group_inputs)
    forward = tuple(_forward_axis(conv, axis) for axis in axes)
    return Stencil(forward, conv.group_inputs, conv.group_outputs)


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

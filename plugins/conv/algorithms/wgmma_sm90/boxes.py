"""How weight_gradient.cu cuts pixels into K-tiles, and the tensor maps that load them."""

import itertools
import math
import operator
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

from autotune import Divisor, TensorMap, require
from autotune.plugins.conv.common.geometry import INDEX32_LIMIT, ceil_div, geometry_of
from autotune.plugins.conv.problems import Conv

_MAX_BOX, _MAX_STRIDE = 256, 8  # along one axis of a tensor map
_MAX_KERNEL = 1024  # Choosing a box visits each tap.
_DESCRIPTOR_ROWS = 8  # An MMA finds each run of so many rows by a stride.


class Axis(NamedTuple):
    """Pixel `i` of A meets pixel `i * stride + tap * dilation - padding` of B."""

    a_size: int
    b_size: int
    kernel: int = 1
    stride: int = 1
    padding: int = 0
    dilation: int = 1

    def swapped(self) -> "Axis":
        """The same pairs of pixels as B sees them, with the taps in reverse."""
        require(self.stride == 1, "the operands are swapped only at a stride of 1")
        padding = (self.kernel - 1) * self.dilation - self.padding
        return self._replace(a_size=self.b_size, b_size=self.a_size, padding=padding)

    def span(self, box: int, taps: int) -> int:
        """The pixels of B under a box and so many neighbouring taps."""
        return (box - 1) * self.stride + (taps - 1) * self.dilation + 1


class Boxes(NamedTuple):
    axes: tuple[Axis, ...]
    """The innermost comes first, and the batch is the last."""
    box: tuple[int, ...]
    halo_axis: int
    halo_taps: int
    """The taps that one box of B serves."""

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(map(ceil_div, (axis.a_size for axis in self.axes), self.box))

    @property
    def tap_runs(self) -> tuple[int, ...]:
        axes = enumerate(self.axes)
        return tuple(ceil_div(axis.kernel, self._taps_along(i)) for i, axis in axes)

    @property
    def used_share(self) -> float:
        """The share of the boxes in which a tap meets the image, as a mean over the taps."""
        used = map(_used_boxes, self.axes, self.box, map(self._taps_along, itertools.count()))
        return math.prod(used) / math.prod(self.counts)

    @property
    def overhangs(self) -> bool:
        return any(axis.a_size % box for axis, box in zip(self.axes[:-1], self.box, strict=False))

    @property
    def plane(self) -> int:
        """The pixels of a box at one place along the halo's axis."""
        return math.prod(self.box) // self.box[self.halo_axis]

    @property
    def b_pixels(self) -> int:
        halo = self.halo_axis
        return self.plane * self.axes[halo].span(self.box[halo], self.halo_taps)

    @property
    def argument(self) -> tuple[Any, ...]:
        """The `axes` and the `halo_axis` of the kernel's `Tiling`."""
        sizes = zip(self.axes, self.box, self.counts, self.tap_runs, strict=True)
        axes = tuple(
            (*axis, box, count, Divisor(box * axis.stride), Divisor(runs))
            for axis, box, count, runs in sizes
        )
        return axes, self.halo_axis

    def a_map(self, name: str, dtype: str, channels: int, pitch: int, row: int) -> TensorMap:
        copies = [(axis.a_size, box, 1) for axis, box in zip(self.axes, self.box, strict=True)]
        return self._map(name, dtype, channels, pitch, row, copies)

    def b_map(self, name: str, dtype: str, channels: int, pitch: int, row: int) -> TensorMap:
        copies = []
        for i, (axis, box) in enumerate(zip(self.axes, self.box, strict=True)):
            if i == self.halo_axis or box == 1:
                copies.append((axis.b_size, axis.span(box, self._taps_along(i)), 1))
            else:
                copies.append((axis.b_size, box * axis.stride, axis.stride))
        return self._map(name, dtype, channels, pitch, row, copies)

    def _taps_along(self, axis: int) -> int:
        return self.halo_taps if axis == self.halo_axis else 1

    def _map(
        self,
        name: str,
        dtype: str,
        channels: int,
        pitch: int,
        row: int,
        copies: list[tuple[int, int, int]],
    ) -> TensorMap:
        """`copies` has each axis's size, box and step. The halo's axis becomes the outermost."""
        pitches = itertools.accumulate(
            (each[0] for each in copies), operator.mul, initial=2 * pitch
        )
        axes = [(*each, stride) for each, stride in zip(copies, pitches, strict=False)]
        axes.append(axes.pop(self.halo_axis))
        shape, box, steps, strides = zip(*axes, strict=True)
        shape, box, steps = (channels, *shape), (row // 2, *box), (1, *steps)
        return TensorMap(name, dtype, shape, strides, box, swizzle=row, steps=steps)


def boxes_of(conv: Conv, swap: bool, tile_k: int, halo_taps: int) -> Boxes:
    """The boxes of `tile_k` pixels that cover the problem with the least waste."""
    found = _best_boxes(_axes(conv, swap), tile_k, halo_taps)
    require(found, "no box of that many pixels suits the window")
    assert found
    return found


@lru_cache(maxsize=64)
def _axes(conv: Conv, swap: bool) -> tuple[Axis, ...]:
    at = geometry_of(conv)
    largest = max(conv.batch * math.prod(size) for size in (conv.out_size, conv.padded_size))
    require(largest + _MAX_BOX * max(conv.stride) < INDEX32_LIMIT, "there are too many pixels")
    require(max(conv.kernel_size) <= _MAX_KERNEL, "the window is too large")
    if at.pointwise:
        return (Axis(at.k, at.k),)
    axes = map(Axis, at.out_size, at.in_size, at.kernel_size, at.stride, at.padding, at.dilation)
    image = [axis.swapped() if swap else axis for axis in axes]
    return *reversed(image), Axis(conv.batch, conv.batch)


@lru_cache(maxsize=1024)
def _best_boxes(axes: tuple[Axis, ...], tile_k: int, halo_taps: int) -> Boxes | None:
    halo_axis = len(axes) - 1
    if halo_taps > 1:  # Of the axes with the most taps, the outermost keeps rows of pixels whole.
        halo_axis = max(range(len(axes)), key=lambda i: (axes[i].kernel, i))
        if axes[halo_axis].kernel < halo_taps:
            return None

    def costs(i: int, axis: Axis) -> Iterator[tuple[int, float]]:
        for box in _divisors(tile_k):
            if i != halo_axis:
                if box == 1 or (axis.stride <= _MAX_STRIDE and box * axis.stride <= _MAX_BOX):
                    # Long rows of pixels suit memory a little better.
                    yield box, _box_cost(axis, box, 1) * (1 + 0.2 / 4**i / min(box, 64))
            elif axis.stride == 1 or tile_k == box * _DESCRIPTOR_ROWS:
                span = axis.span(box, halo_taps)
                if span <= _MAX_BOX:
                    loads = 1 + 0.25 * span / (box * axis.stride)
                    yield box, _box_cost(axis, box, halo_taps) * loads

    # For each number of pixels, the cheapest box over the axes so far.
    best: dict[int, tuple[float, tuple[int, ...]]] = {1: (1.0, ())}
    for options in itertools.starmap(costs, enumerate(axes)):
        longer: dict[int, tuple[float, tuple[int, ...]]] = {}
        for (length, factor), (pixels, (cost, box)) in itertools.product(options, best.items()):
            if tile_k % (pixels * length) == 0:
                option = cost * factor, (*box, length)
                longer[pixels * length] = min(longer.get(pixels * length, option), option)
        best = longer
    return Boxes(axes, best[tile_k][1], halo_axis, halo_taps) if tile_k in best else None


def _box_cost(axis: Axis, box: int, taps: int) -> float:
    """A box that only some taps skip saves no time in a single wave of blocks, so it costs half."""
    return _used_boxes(axis, box, taps) + ceil_div(axis.a_size, box)


@cache
def _divisors(number: int) -> list[int]:
    return [each for each in range(1, number + 1) if number % each == 0]


@lru_cache(maxsize=4096)
def _used_boxes(axis: Axis, box: int, taps: int) -> float:
    """The boxes in which a run of `taps` meets the image, as a mean over the runs. See `Tile`."""
    step, reach = box * axis.stride, (taps - 1) * axis.dilation
    offsets = range(
        -axis.padding, axis.kernel * axis.dilation - axis.padding, reach + axis.dilation
    )
    used = 0
    for offset in offsets:
        last = min(max(axis.b_size - offset - 1, 0) // step, (axis.a_size - 1) // box)
        used += last + 1 - min(max(axis.stride - offset - reach - 1, 0) // step, last)
    return used / len(offsets)

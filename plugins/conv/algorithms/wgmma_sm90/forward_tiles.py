"""How forward.cu cuts the pixels into tiles, and what it loads of the source for each."""

import math
from functools import lru_cache
from typing import NamedTuple

from autotune import TensorMap, require
from autotune.plugins.conv.algorithms.wgmma_sm90.pixels import MAX_COPY_PIXELS, PixelGrid
from autotune.plugins.conv.algorithms.wgmma_sm90.stencil import Axis, stencil_of
from autotune.plugins.conv.common.geometry import ceil_div, geometry_of
from autotune.plugins.conv.problems import Conv

_BOX_SIDE = 8  # of the 64 pixels of one MMA
_MAX_HALO_TAPS = 49


class Tiles(NamedTuple):
    """A tile is a run of the grid's pixels, or with a `box` one of the boxes that it numbers."""

    grid: PixelGrid
    m_tiles: int
    halo_axes: int
    box: tuple[int, int] | None
    """The height and width of the source in a stage."""
    copies: int
    copy_pixels: int
    live_share: float
    """The share of a tile's loads that are not wholly in the padding, on average."""

    @property
    def stage_width(self) -> int:
        """The pixels from one row of the source to the next, in a stage."""
        return self.box[1] if self.box else self.grid.size[-1]

    def source_map(self, row: int) -> TensorMap:
        if self.box:
            return self.grid.source_box_map(row, self.box)
        return self.grid.source_map(row, self.copy_pixels)

    def result_map(self, row: int) -> TensorMap:
        """A map that stores `row` bytes of each of a warp's 16 results."""
        conv = self.grid.conv
        neighbours = geometry_of(conv).phases == 1 and (self.box or not self.halo_axes)
        require(neighbours, "the TMA stores only neighbouring pixels")
        return self.grid.result_map(row, (2, _BOX_SIDE) if self.box else (16,))


@lru_cache(maxsize=256)
def tiles_of(conv: Conv, consumers: int, m64_tiles: int, halo: bool | str, boxes: bool) -> Tiles:
    axes = stencil_of(conv).axes
    halo_axes = 1 if halo == "row" else 2 * bool(halo)
    shared_taps = math.prod(max(axis.taps) for axis in axes[len(axes) - halo_axes :])
    require(1 < shared_taps <= _MAX_HALO_TAPS or not halo, "a halo is for a few taps that overlap")
    y, x = axes[-2:]
    require(halo != "row" or y.span(2) > 2, "the whole halo is one row")
    margin = (y.extent - 1) * (halo_axes > 1), (x.extent - 1) * (halo_axes > 0)
    if boxes:
        require(conv.dtype != "float32", "3xTF32 reads consecutive pixels")
        return _boxes(conv, _BOX_SIDE * m64_tiles, _BOX_SIDE * consumers, halo_axes, margin)
    return _runs(conv, 64 * m64_tiles * consumers, halo_axes, margin)


def _runs(conv: Conv, pixels: int, halo_axes: int, margin: tuple[int, int]) -> Tiles:
    grid = PixelGrid.over(conv, halo_axes)
    require(pixels < max(2 * grid.pixels, 65), "the tile is taller than the GEMM")
    loaded = pixels + margin[0] * grid.size[-1] + margin[1]
    copies = ceil_div(loaded, MAX_COPY_PIXELS)
    require(copies <= 32, "the halo is too large")
    spans = [ceil_div(pixels, math.prod(grid.size[axis + 1 :])) for axis in range(len(grid.size))]
    live = _live_share(conv, spans, halo_axes)
    copy_pixels = 8 * ceil_div(loaded, 8 * copies)
    return Tiles(grid, ceil_div(grid.pixels, pixels), halo_axes, None, copies, copy_pixels, live)


def _boxes(conv: Conv, height: int, width: int, halo_axes: int, margin: tuple[int, int]) -> Tiles:
    *outer, y, x = stencil_of(conv).axes
    require(y.stride == x.stride == 1, "boxes need a stride of 1")
    require(height < 2 * y.steps and width < 2 * x.steps, "the box is larger than the image")
    counts = *(axis.steps for axis in outer), ceil_div(y.steps, height), ceil_div(x.steps, width)
    grid, box = PixelGrid.of(conv, counts), (height + margin[0], width + margin[1])
    require(max(box) <= MAX_COPY_PIXELS, "the halo is too large")
    live = _live_share(conv, [1] * len(outer) + [height, width], halo_axes)
    require(halo_axes == 2 or live < 1, "boxes are for a whole halo, or to skip the padding")
    return Tiles(grid, grid.pixels, halo_axes, box, 1, math.prod(box), live)


def _live_share(conv: Conv, spans: list[int], halo_axes: int) -> float:
    """A tile `spans` so many steps along each axis."""

    def along(axis: Axis, span: int) -> float:
        (taps, *other_phases), live = axis.taps, 0.0
        if other_phases or taps == 1:
            return 1
        for tap in range(taps):
            start = tap * (axis.extent - 1) // (taps - 1) - axis.padding
            first = max(ceil_div(-start, axis.stride), 0)
            end = min(ceil_div(axis.source - start, axis.stride), axis.steps)
            live += min((end - first + span - 1) / axis.steps, 1) if end > first else 0
        return max(live, 1) / taps

    axes = stencil_of(conv).axes
    return math.prod(map(along, axes[: len(axes) - halo_axes], spans))

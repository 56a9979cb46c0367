"""The cost model of the depthwise kernels."""

from typing import NamedTuple

from autotune.plugins.conv.common.cost import Costs, Occupancy
from autotune.plugins.conv.common.geometry import geometry_of
from autotune.plugins.conv.problems import Conv


class Tiling(NamedTuple):
    """A config of forward.cu, as it is resolved for one problem."""

    vector: int
    rows: int
    columns: int
    channels: int
    threads_y: int
    threads_x: int


def costs(conv: Conv, tiling: Tiling, occupancy: Occupancy) -> Costs:
    geometry = geometry_of(conv)
    vector, rows, columns, channels, threads_y, threads_x = tiling
    read = 0.045 + 0.19 * vector * (geometry.itemsize == 2)
    reads = geometry.patch_pixels(rows, columns) * read
    thread = vector * rows * columns * (0.2 * conv.taps + 0.087) + reads + 2.1 + 0.087 * conv.taps
    pixel_bytes = channels * geometry.itemsize
    patch_bytes = geometry.patch_pixels(rows * threads_y, columns * threads_x) * pixel_bytes
    return Costs(
        occupancy.blocks * (occupancy.warps * thread + 0.0036 * patch_bytes),
        occupancy.blocks * patch_bytes * (1 + 15 / pixel_bytes),
        occupancy.waves * (270 + 0.67 * thread),
        980,
    )

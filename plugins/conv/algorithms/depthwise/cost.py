"""The cost models of the depthwise kernels."""

from typing import NamedTuple

from autotune.plugins.common.cost import Costs, Occupancy
from autotune.plugins.conv.common.geometry import ceil_div, geometry_of
from autotune.plugins.conv.problems import Conv


class Tiling(NamedTuple):
    """A config of forward.cu, as it is resolved for one problem."""

    vector: int
    rows: int
    columns: int
    channels: int
    threads_y: int
    threads_x: int

    def costs(self, conv: Conv, occupancy: Occupancy) -> Costs:
        geometry = geometry_of(conv)
        vector, rows, columns, channels, threads_y, threads_x = self
        read = 0.045 + 0.19 * vector * (geometry.itemsize == 2)
        reads = geometry.patch_pixels(rows, columns) * read
        thread = (
            vector * rows * columns * (0.2 * conv.taps + 0.087) + reads + 2.1 + 0.087 * conv.taps
        )
        pixel_bytes = channels * geometry.itemsize
        patch_bytes = geometry.patch_pixels(rows * threads_y, columns * threads_x) * pixel_bytes
        return Costs(
            occupancy.blocks * (occupancy.warps * thread + 0.0036 * patch_bytes),
            occupancy.blocks * patch_bytes * (1 + 15 / pixel_bytes),
            occupancy.waves * (270 + 0.67 * thread),
            980,
        )


class WeightGradientTiling(NamedTuple):
    """A config of weight_gradient.cu, as it is resolved for one problem."""

    vector: int
    rows: int
    strips: int
    columns: int
    channels: int
    threads_k: int
    stage_bytes: int
    tiles_per_block: int

    def costs(self, conv: Conv, occupancy: Occupancy) -> Costs:
        geometry = geometry_of(conv)
        kernel_columns, inputs = (
            geometry.kernel_size[1],
            geometry.inputs_under((1, self.columns))[1],
        )
        reads = (inputs + self.columns) * (0.3 + 0.15 * self.vector)
        strip = 0.15 * self.vector * self.columns * kernel_columns + reads
        thread = ceil_div(self.rows * self.strips, self.threads_k) * strip
        tiles = occupancy.blocks * self.tiles_per_block
        return Costs(
            tiles * (occupancy.warps * (thread + 8) + 0.006 * self.stage_bytes),
            tiles * self.stage_bytes * (1 + 15 / (self.channels * geometry.itemsize)),
            occupancy.waves * (400 + self.tiles_per_block * (300 + 4 * thread)),
            1200,
        )


class WeightGradientMmaTiling(NamedTuple):
    """A config of weight_gradient_mma.cu, as it is resolved for one problem."""

    rows: int
    strips: int
    octets: int
    stages: int
    stage_bytes: int
    tiles_per_block: int

    def costs(self, conv: Conv, occupancy: Occupancy) -> Costs:
        height, width = conv.kernel_size
        pairs, warps = (width + 1) // 2, occupancy.warps
        loads = pairs * ((self.rows // 2 - 1) * conv.stride[0] + conv.extent[0]) * conv.stride[1]
        # Each of a multiprocessor's four tensor cores serves its own warps.
        crowding = 4 * -(-warps * occupancy.resident // 4) / (warps * occupancy.resident)
        mma = crowding * warps * max(0.55 * self.rows * height * pairs, 2.3 * loads)
        tiles = occupancy.blocks * self.tiles_per_block
        return Costs(
            tiles * (mma + 0.004 * self.stage_bytes),
            tiles * self.stage_bytes * (1 + 2 / self.octets),
            occupancy.waves * self.tiles_per_block * (100 + 600 / (self.stages - 1)),
            2000 + 0.02 * occupancy.resident * self.stage_bytes,
        )

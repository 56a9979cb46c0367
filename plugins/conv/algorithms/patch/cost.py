"""The cost model of the patch algorithm."""

import math
from typing import NamedTuple

from autotune.plugins.common.cost import Costs, Occupancy
from autotune.plugins.conv.common.geometry import ceil_div, geometry_of
from autotune.plugins.conv.problems import Conv


def _ragged_store_ns(conv: Conv) -> float:
    """For each output. Where channels allow only narrow stores, each lane's is a request apart."""
    itemsize = geometry_of(conv).itemsize
    store_bytes = math.gcd(conv.group_outputs * itemsize, 16)
    return 0.9 * itemsize / store_bytes if store_bytes < 16 else 0


class Tiling(NamedTuple):
    """A config, as it is resolved for one problem."""

    height: int
    width: int
    tile_n: int
    vector: int
    tiles_per_block: int

    def costs(self, conv: Conv, occupancy: Occupancy) -> Costs:
        geometry, tf32x3 = geometry_of(conv), conv.dtype == "float32"
        m, n, tiles = self.height * self.width, self.tile_n, self.tiles_per_block
        pixel_bytes = 4 * ceil_div(conv.group_inputs * geometry.itemsize, 4)
        k_bytes = conv.taps * pixel_bytes
        mma = m * n * k_bytes * (0.00051 if tf32x3 else 0.00017)
        fragments = (m + n * occupancy.warps) * k_bytes * (0.0039 if tf32x3 else 0.0013)
        patch_bytes = geometry.patch_pixels(self.height, self.width) * pixel_bytes
        tile = mma + fragments + (0.024 + _ragged_store_ns(conv)) * m * n + 0.018 * patch_bytes
        # Copies of single 16-bit elements are synchronous, so the threads wait for them.
        synchronous = (self.vector * geometry.itemsize < 4) / occupancy.warps
        stalls = tiles * (310 + 0.44 * k_bytes + 0.83 * synchronous * patch_bytes)
        return Costs(
            occupancy.blocks * tiles * tile * (1 + 1 / (occupancy.resident * occupancy.warps)),
            occupancy.blocks * (12 * n * k_bytes + tiles * patch_bytes),
            occupancy.waves * (stalls + 0.22 * synchronous * n * k_bytes),
            1200,
        )


class TilingSm90(NamedTuple):
    """A config of kernel_sm90.cu, as it is resolved for one problem."""

    width: int
    tile_n: int
    warpgroups: int
    k_steps: int
    thread_chunks: int
    vector: int
    tiles_per_block: int

    def costs(self, conv: Conv, occupancy: Occupancy) -> Costs:
        n, m_blocks, loads = self.tile_n, self.width // 8, 8 // self.vector
        mma = m_blocks * self.k_steps * 0.28 * max(n, 32 + n / 2)
        tile = (
            mma
            + 9 * self.thread_chunks * (loads + 1)
            + (1.2 + 64 * _ragged_store_ns(conv)) * m_blocks * n
        )
        filters = self.k_steps * n * 0.14 * (loads + 1)
        rounds = ceil_div(self.tiles_per_block, self.warpgroups)
        return Costs(
            occupancy.blocks * self.tiles_per_block * tile,
            occupancy.blocks * self.tiles_per_block * self.thread_chunks * 2048,
            occupancy.waves * rounds * (500 + tile),
            1200 + occupancy.blocks * filters,
        )


class WeightGradientTiling(NamedTuple):
    """A config of weight_gradient.cu, as it is resolved for one problem."""

    tile_m: int
    warp_n: int
    warps_n: int
    height: int
    width: int
    a_vector: int
    patch_loads: int
    k_tiles: int

    def costs(self, conv: Conv, occupancy: Occupancy) -> Costs:
        m, n, pixels = self.tile_m, self.warp_n, 2 * self.height * self.width
        mma = pixels / 16 * self.warps_n * (0.004 * m * n + 0.14 * (m + n))
        k_tile = mma + 0.05 * pixels * m / self.a_vector + 12 * self.patch_loads + 100
        return Costs(
            occupancy.blocks * self.k_tiles * k_tile,
            occupancy.blocks * self.k_tiles * pixels * (2 * m + 64),
            occupancy.waves * self.k_tiles * (300 + 0.5 * k_tile),
            1500 + 0.2 * m * n,
        )

"""The cost models of the wgmma kernels."""

from typing import NamedTuple

from autotune.plugins.conv.common.cost import Costs, Occupancy
from autotune.plugins.conv.common.geometry import geometry_of
from autotune.plugins.conv.problems import Conv


class ForwardTiling(NamedTuple):
    """A config of forward.cu, as it is resolved for one problem."""

    consumers: int
    m64_tiles: int
    tile_n: int
    row_bytes: int
    a_stages: int
    b_stages: int
    a_stage_bytes: int
    a_loads: int
    k_tiles: int
    k_splits: int
    tiles_per_block: int
    phases: int
    b_resident: bool
    halo_axes: int
    boxes: bool
    cluster_m: int
    tma_store: bool
    ragged: int

    def costs(self, conv: Conv, occupancy: Occupancy) -> Costs:
        tf32x3 = conv.dtype == "float32"
        n, row, m64_tiles = self.tile_n, self.row_bytes, self.m64_tiles
        tiles, k_tiles, b_resident = self.tiles_per_block, self.k_tiles, self.b_resident
        mma = m64_tiles * row * (0.028 * max(n, 35) if tf32x3 else 0.008 * max(n, 34 + n / 2))
        pause = m64_tiles * 180 if tf32x3 else 31
        round_trips = max(
            self.a_loads / self.a_stages, 0 if b_resident else k_tiles / self.b_stages
        )
        epilogue = self.phases * m64_tiles * n * geometry_of(conv).itemsize * 0.22
        a_bytes = tiles * self.a_loads * self.a_stage_bytes * (1 + 180 / row)
        b_bytes = k_tiles * n * row * (1 if b_resident else tiles / self.cluster_m)
        return Costs(
            occupancy.blocks * tiles * self.consumers * (k_tiles * mma + 3.1 * epilogue),
            occupancy.blocks * (a_bytes + b_bytes),
            occupancy.waves
            * tiles
            * (max(k_tiles * (0.61 * mma + pause), 620 * round_trips) + epilogue),
            1200 + (self.k_splits > 1) * (400 + 7.5 * self.consumers * m64_tiles * n),
        )


class WeightGradientTiling(NamedTuple):
    """A config of weight_gradient.cu, as it is resolved for one problem."""

    consumers_m: int
    consumers_n: int
    consumer_n: int
    a_row_bytes: int
    b_row_bytes: int
    b_copies: int
    tile_k: int
    k_tiles: int
    stages: int
    cluster: int

    def costs(self, conv: Conv, occupancy: Occupancy) -> Costs:
        consumers, n = self.consumers_m * self.consumers_n, self.consumer_n
        pixels = occupancy.blocks * self.k_tiles * self.tile_k
        a_bytes = self.consumers_m * (self.a_row_bytes + 11)
        b_bytes = self.b_copies * (self.b_row_bytes + 93)
        epilogue = consumers * self.a_row_bytes * n * (0.1 if self.cluster > 1 else 0.028)
        return Costs(
            pixels * consumers * 0.017 * max(n, 33 + n / 2),
            pixels * (a_bytes + b_bytes),
            occupancy.blocks * self.k_tiles * (96 + 220 / self.stages),
            occupancy.blocks * (1400 + epilogue),
        )

"""The cost models of the wgmma kernels."""

from typing import NamedTuple

from autotune.plugins.conv.common.cost import Costs, Occupancy
from autotune.plugins.conv.common.geometry import geometry_of
from autotune.plugins.conv.problems import Conv


class ForwardTiling(NamedTuple):
    """A config of forward.cu, as it is resolved for one problem."""

    consumers: int
    m_blocks: int
    tile_n: int
    row_bytes: int
    a_stages: int
    b_stages: int
    a_stage_bytes: int
    a_loads: int
    k_tiles: int
    k_splits: int
    tiles_per_block: int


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


def forward_costs(conv: Conv, tiling: ForwardTiling, occupancy: Occupancy) -> Costs:
    tf32x3 = conv.dtype == "float32"
    n, row, m_blocks = tiling.tile_n, tiling.row_bytes, tiling.m_blocks
    tiles, k_tiles, b_resident = (
        tiling.tiles_per_block,
        tiling.k_tiles,
        tiling.b_stages == tiling.k_tiles,
    )
    mma = m_blocks * row * (0.028 * max(n, 35) if tf32x3 else 0.008 * max(n, 34 + n / 2))
    pause = m_blocks * 180 if tf32x3 else 31
    round_trips = max(
        tiling.a_loads / tiling.a_stages, 0 if b_resident else k_tiles / tiling.b_stages
    )
    epilogue = m_blocks * n * geometry_of(conv).itemsize * 0.22
    a_bytes = tiles * tiling.a_loads * tiling.a_stage_bytes * (1 + 180 / row)
    b_bytes = k_tiles * n * row * (1 if b_resident else tiles)
    return Costs(
        occupancy.blocks * tiles * tiling.consumers * (k_tiles * mma + 3.1 * epilogue),
        occupancy.blocks * (a_bytes + b_bytes),
        occupancy.waves
        * tiles
        * (max(k_tiles * (0.61 * mma + pause), 620 * round_trips) + epilogue),
        1200 + (tiling.k_splits > 1) * (400 + 7.5 * tiling.consumers * m_blocks * n),
    )


def weight_gradient_costs(tiling: WeightGradientTiling, occupancy: Occupancy) -> Costs:
    consumers, n = tiling.consumers_m * tiling.consumers_n, tiling.consumer_n
    pixels = occupancy.blocks * tiling.k_tiles * tiling.tile_k
    a_bytes = tiling.consumers_m * (tiling.a_row_bytes + 11)
    b_bytes = tiling.b_copies * (tiling.b_row_bytes + 93)
    epilogue = consumers * tiling.a_row_bytes * n * (0.1 if tiling.cluster > 1 else 0.028)
    return Costs(
        pixels * consumers * 0.017 * max(n, 33 + n / 2),
        pixels * (a_bytes + b_bytes),
        occupancy.blocks * tiling.k_tiles * (96 + 220 / tiling.stages),
        occupancy.blocks * (1400 + epilogue),
    )

"""The cost models of the wgmma kernels."""

from typing import NamedTuple

from autotune.plugins.common.cost import Costs, Occupancy
from autotune.plugins.conv.common.geometry import geometry_of
from autotune.plugins.conv.common.padded import padded_channels
from autotune.plugins.conv.problems import Conv

_H100_MULTIPROCESSORS = 132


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
    n_tiles: int
    busy_percent: int
    """The share of all the blocks' rows and columns that are results."""
    skips_padding: bool
    holds_residual: bool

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
        b_bytes = k_tiles * n * row * (1 if b_resident else tiles / self.cluster_m**0.2)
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
    tile_k: int
    b_rows: int
    """The rows of B that are loaded for each K-tile."""
    k_tiles: int
    used_percent: int
    """Of the K-tiles, on average. In the others a tile's taps meet only padding."""
    stages: int
    cluster: int
    splits: int
    m_tiles: int
    n_tiles: int
    swap: int

    def costs(self, conv: Conv, occupancy: Occupancy) -> Costs:
        consumers, n = self.consumers_m * self.consumers_n, self.consumer_n
        blocks = self.m_tiles * self.n_tiles * self.cluster * self.splits / _H100_MULTIPROCESSORS
        rounds: float = occupancy.blocks
        if rounds > 1 and conv.groups == 1:  # Short blocks make room for later ones.
            rounds = min(rounds, blocks * self.used_percent / 100 + 0.6)
        k_tiles = rounds * self.k_tiles
        a, b = (conv.input, conv.output) if self.swap else (conv.output, conv.input)
        a_rows = self.consumers_m * self.tile_k * _row_cost(a.shape[-1], self.a_row_bytes)
        b_rows = self.b_rows * _row_cost(b.shape[-1], self.b_row_bytes)
        # What several blocks read must reach both halves of the L2.
        shared = a.nbytes * (self.n_tiles > 1) + b.nbytes * (self.m_tiles > 1 or conv.taps > 1)
        tile_bytes = 2 * consumers * self.a_row_bytes * n
        exchange = 630 + 0.043 * tile_bytes * (1 - 1 / self.cluster) if self.cluster > 1 else 0
        write = tile_bytes / self.cluster * (0.05 if conv.filter_size % 4 else 0.012)
        # The estimate's own charge for a workspace is too high for a large one.
        reduction = (580 - 0.00053 * self.splits * conv.weight.nbytes) * (self.splits > 1)
        return Costs(
            k_tiles * self.tile_k * consumers * 0.0155 * max(n, 32 + n / 2),
            k_tiles * (a_rows + b_rows) * (1 + min(blocks, 1)),
            k_tiles * (40 + 100 / self.stages),
            max(occupancy.blocks * (1090 + exchange + write) + 0.00005 * shared + reduction, 0),
        )


def _row_cost(channels: int, row_bytes: int) -> float:
    """The TMA takes nearly as long for a short row, and longer for one that spans two lines."""
    return 0.21 * (row_bytes + 405) * (1.4 if padded_channels(channels, 2) * 2 % row_bytes else 1)

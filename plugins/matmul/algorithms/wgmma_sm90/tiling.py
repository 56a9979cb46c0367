"""A config of kernel.cu as it is resolved for one problem, and what that costs."""

from typing import NamedTuple

from autotune.plugins.common.cost import Costs, Occupancy
from autotune.plugins.common.product import ceil_div
from autotune.plugins.matmul.problems import Matmul

ROW_BYTES = 128
"""The bytes of K in a K-tile."""

_NS_PER_CYCLE = 0.62


class Tiling(NamedTuple):
    consumers: int
    m64_tiles: int
    tile_m: int
    tile_n: int
    ping_pong: bool
    cluster_m: int
    cluster_n: int
    k_splits: int
    resident: int
    k_tiles: int
    """A block's share of each tile's."""
    a_rows: int
    """Those of a stage, which are fewer than the tile's if the matrix has few."""
    tiles_per_block: int = 1
    keeps_b: bool = False
    stages: int = 0
    buffers: int = 0

    def costs(self, problem: Matmul, occupancy: Occupancy) -> Costs:
        n, tf32x3 = self.tile_n, problem.dtype == "float32"
        tiles = occupancy.blocks * self.tiles_per_block
        # Below 64 columns, an MMA waits for its operands in shared memory.
        mma = self.k_tiles * self.tile_m / 16 * max(n / 2, 16 + n / 4) * (3.6 if tf32x3 else 1)
        is_smooth = problem.activation is not None and "relu" not in problem.activation
        instructions = 3 + 1.5 * problem.bias + 5 * problem.residual + 11 * is_smooth
        instructions += 20 * (problem.n * problem.itemsize % 16 > 0)
        epilogue = self.tile_m * n / 128 * instructions / self.k_splits
        overlaps = (self.ping_pong and self.tiles_per_block > 1) or occupancy.resident > 1
        cycles = max(mma, epilogue) * tiles + epilogue if overlaps else (mma + epilogue) * tiles
        # Multicast spares the L2, but each block still takes in all of its operands.
        rows = self.a_rows * (1 + 0.3 / self.cluster_n)
        rows += 0 if self.keeps_b else n * (1 + 0.3 / self.cluster_m)
        k_bytes = min(self.k_tiles * ROW_BYTES, problem.k * problem.itemsize)
        round_trips = ceil_div(self.k_tiles * self.tiles_per_block, max(self.stages, 1))
        sent_sums = min(self.tile_m, problem.m) * n * (1 - 1 / self.k_splits)
        leaves_room = occupancy.blocks < self.resident
        return Costs(
            _NS_PER_CYCLE * cycles,
            tiles * k_bytes * rows,
            occupancy.waves * 500 * round_trips,
            (1000 if leaves_room else 1500) + occupancy.blocks * 0.16 * sent_sums,
        )

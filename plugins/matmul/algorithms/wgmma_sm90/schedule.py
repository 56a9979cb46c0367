"""How many blocks a launch of kernel.cu has, and the order in which they take the tiles."""

import math
from typing import Any, NamedTuple

from autotune import Device, Divisor, require
from autotune.plugins.common.product import INDEX32_LIMIT, ceil_div
from autotune.plugins.matmul.algorithms.wgmma_sm90.resources import is_prepared
from autotune.plugins.matmul.algorithms.wgmma_sm90.tiling import ROW_BYTES, Tiling
from autotune.plugins.matmul.problems import Matmul

# By whether a block can start beside the previous kernel's. More only delays its loads.
_PREFETCHED_BYTES = {True: 8 << 20, False: 3 << 20}
_MOST_EVENED_ROUNDS = 16
_TURN_BYTES = 256 << 10
_PRODUCTS_PER_ELEMENT = 256  # An H100 does this many in the time that it moves one.


class Schedule(NamedTuple):
    """It counts the tiles of whole clusters."""

    matrices: int
    rows: int
    columns: int
    clusters: int
    group: int
    """The rows that are taken together."""
    keeps_b: bool

    @classmethod
    def of(cls, problem: Matmul, device: Device, tiling: Tiling) -> "Schedule":
        height, width = tiling.tile_m * tiling.cluster_m, tiling.tile_n * tiling.cluster_n
        require(height < max(2 * problem.m, 65), "the tile is taller than the product")
        require(width < max(2 * problem.n, 33), "the tile is wider than the product")
        rows, columns = ceil_div(problem.m, height), ceil_div(problem.n, width)
        tiles, blocks = problem.count * rows * columns, tiling.cluster_m * tiling.cluster_n
        require(tiles * blocks < INDEX32_LIMIT, "there are too many tiles")
        room = max(tiling.resident * device.multiprocessors // blocks, 1)
        clusters = tiles if tiling.k_splits > 1 else min(tiles, room)

        # With so short a K, all blocks would otherwise read the same few lines of the L2 again.
        is_b_fixed = problem.count == 1 and 8 * columns <= clusters < tiles
        if is_b_fixed and tiling.k_tiles <= 2 and not is_prepared(problem):
            return cls(1, rows, columns, clusters - clusters % columns, 1, True)

        # A few blocks that would only leave others idle in the last round just draw power.
        rounds = ceil_div(tiles, clusters)
        if rounds <= _MOST_EVENED_ROUNDS and ceil_div(tiles, rounds) > 0.95 * clusters:
            clusters = ceil_div(tiles, rounds)
        # Over a long batch some multiprocessors fall behind, so blocks take short turns on them.
        tile_bytes = (tiling.a_rows + tiling.tile_n) * tiling.k_tiles * ROW_BYTES
        tile_bytes += tiling.tile_m * tiling.tile_n * problem.itemsize
        turn = max(ceil_div(_TURN_BYTES, tile_bytes), 2)
        if problem.count > room and rounds > 8 * turn and _is_memory_bound(problem):
            clusters = ceil_div(problem.count, turn) * rows * columns
        # The tiles in flight make a square, unless the L2 holds all of B anyway.
        is_b_small = 6 * problem.n * problem.k * problem.itemsize < device.l2_bytes
        group = 1 if is_b_small else round(math.sqrt(min(clusters, room) * width / height))
        return cls(problem.count, rows, columns, clusters, min(max(group, 1), rows), False)

    @property
    def tiles(self) -> int:
        return self.matrices * self.rows * self.columns

    @property
    def order(self) -> tuple[Any, ...]:
        """The struct `GroupedOrder`."""
        rows, columns, group = self.rows, self.columns, self.group
        divisors = rows * columns, group * columns, group, rows % group or group
        return *map(Divisor, divisors), rows // group, self.tiles

    def head(self, problem: Matmul, device: Device, tiling: Tiling) -> tuple[Any, ...]:
        """The struct `Head`."""
        columns = min(max(self.clusters // self.group, 1), self.columns)
        rows = min(max(self.clusters // columns, 1), self.rows)
        matrices = min(ceil_div(self.clusters, rows * columns), self.matrices)
        height, width = tiling.a_rows * tiling.cluster_m, tiling.tile_n * tiling.cluster_n
        k_tile_bytes = matrices * tiling.k_splits * (rows * height + columns * width) * ROW_BYTES
        k_tiles = min(round(_PREFETCHED_BYTES[tiling.resident > 1] / k_tile_bytes), tiling.k_tiles)
        # Large operands would evict what the next kernel prefetched, if that began early.
        launches_next = 4 * problem.tensors().bytes_read < device.l2_bytes
        return k_tiles, Divisor(rows), Divisor(columns), int(launches_next)


def _is_memory_bound(problem: Matmul) -> bool:
    """If so, other blocks keep memory busy while one starts, and its start costs nothing."""
    m, n, k = problem.m, problem.n, problem.k
    products = m * n * k * (3 if problem.dtype == "float32" else 1)
    return products < _PRODUCTS_PER_ELEMENT * (m * n + m * k + n * k)

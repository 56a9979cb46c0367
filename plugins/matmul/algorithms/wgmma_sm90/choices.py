"""The configs that are likely to be fast, among which the estimates choose."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from autotune import Config, Device
from autotune.plugins.common.product import ceil_div
from autotune.plugins.matmul.problems import Matmul


class _Tile(NamedTuple):
    consumer_warpgroups: int
    m64_tiles: int
    tile_n: int
    ping_pong: bool = False

    @property
    def tile_m(self) -> int:
        return 64 * self.m64_tiles * (1 if self.ping_pong else self.consumer_warpgroups)

    @property
    def area(self) -> int:
        return self.tile_m * self.tile_n

    def config(self, **params: int | str) -> Config:
        return Config("hopper", **self._asdict(), **params)


# There are many, since the best is often the one whose tiles divide evenly among multiprocessors.
_PERSISTENT = (
    *(_Tile(2, 1, n) for n in (64, 96, 128, 160, 192, 256)),
    *(_Tile(3, 1, n) for n in (64, 96, 128, 160, 192)),
    *(_Tile(2, 2, n) for n in (64, 128, 192)),
    *(_Tile(2, 1, n, True) for n in (32, 64, 128, 192, 256)),
    *(_Tile(2, 2, n, True) for n in (32, 64, 96, 128, 160, 192)),
    *(_Tile(2, 3, n, True) for n in (96, 128)),
)
# By the blocks on a multiprocessor. With two, a kernel can start while the one before it runs.
_SPLITTING = {
    2: (*(_Tile(1, 1, n) for n in (32, 64, 96, 128)), *(_Tile(2, 1, n) for n in (32, 64, 96))),
    1: (*(_Tile(1, 1, n) for n in (32, 64, 128)), *(_Tile(2, 1, n) for n in (64, 128, 160, 192))),
}
_SPLITS = 2, 3, 4, 6, 8
_MOST_UNEVEN = 1.4
_LEAST_MULTICAST_WORK = 128 * 128 * 384  # multiply-adds in a tile


def likely(problem: Matmul, device: Device) -> Iterator[Config]:
    if device.capability != 90:
        return

    def grid(tile: _Tile) -> tuple[int, int]:
        return ceil_div(problem.m, tile.tile_m), ceil_div(problem.n, tile.tile_n)

    def fill(tile: _Tile) -> float:
        return problem.count * math.prod(grid(tile)) / device.multiprocessors

    def busiest(tile: _Tile) -> float:
        """The outputs of the busiest multiprocessor, weighed by what small tiles load again."""
        return math.ceil(fill(tile)) * tile.area * (1 + 16 / tile.tile_m + 16 / tile.tile_n)

    bound = _MOST_UNEVEN * min(map(busiest, _PERSISTENT))
    for tile in _PERSISTENT:
        if busiest(tile) > bound or fill(tile) < 0.4:
            continue
        yield tile.config()
        if tile.area * problem.k >= _LEAST_MULTICAST_WORK:
            rows, columns = grid(tile)
            # An odd count leaves a block of some clusters without a tile.
            if rows % 2 <= columns % 2:
                yield tile.config(multicast="b")
            if columns % 2 == 0 and (rows % 2 or tile.tile_m > tile.tile_n):
                yield tile.config(multicast="a")
    for resident, tiles in _SPLITTING.items():
        for tile in tiles:
            splits = [split for split in _SPLITS if split * fill(tile) <= resident]
            # Blocks that each have a multiprocessor leave room for those of the next kernel.
            alone = [split for split in splits if split * fill(tile) <= 1]
            if busiest(tile) <= bound and (resident > 1 or tile.consumer_warpgroups == 1):
                yield tile.config(resident=resident)
            for split in sorted({*alone[-2:], *splits[-1:]}):
                yield tile.config(split=split, resident=resident)

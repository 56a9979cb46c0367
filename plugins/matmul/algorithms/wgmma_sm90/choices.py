"""The configs that are likely to be fast, among which the estimates choose."""

from collections.abc import Iterator

from autotune import Config, Device
from autotune.plugins.common.product import ceil_div
from autotune.plugins.matmul.problems import Matmul

# Each is the consumer warpgroups, the tiles of 64 rows of each, and the columns. There are many,
# since the best is often the one whose tiles come out at a multiple of the multiprocessors.
_COOPERATIVE = (
    *((2, 1, 256), (2, 1, 192), (2, 1, 160), (2, 1, 128), (2, 1, 96), (2, 1, 64), (2, 2, 128)),
    *((3, 1, 192), (3, 1, 160), (3, 1, 128), (3, 1, 96), (3, 1, 64), (2, 2, 64)),
)
_PING_PONG = (
    *((2, 2, 192), (2, 2, 160), (2, 2, 128), (2, 2, 96), (2, 2, 64), (2, 2, 32), (2, 3, 128)),
    *((2, 3, 96), (2, 1, 256), (2, 1, 192), (2, 1, 128), (2, 1, 64), (3, 2, 96)),
)
# Two of these fit on a multiprocessor, so a kernel starts while the one before it still runs.
_SMALL = (
    (1, 2, 128),
    (2, 1, 128),
    (1, 1, 32),
    (1, 1, 64),
    (1, 1, 96),
    (1, 1, 128),
    (2, 1, 32),
    (2, 1, 64),
    (2, 1, 96),
)
_SPLIT = (2, 1, 128), (2, 1, 192), (2, 1, 256), (2, 1, 64), (1, 1, 64), (1, 1, 128)
_MULTICAST = {
    **dict.fromkeys([(2, 1, 256), (2, 2, 192), (2, 2, 128), (3, 1, 96)], "b"),
    (3, 1, 192): "a",
}
_SPLITS = 2, 3, 4, 6, 8


def likely(problem: Matmul, device: Device) -> Iterator[Config]:
    if device.capability != 90:
        return

    def fill(tile: tuple[int, int, int], ping_pong: bool = False) -> float:
        """The tiles for each multiprocessor."""
        rows = ceil_div(problem.m, 64 * tile[1] * (1 if ping_pong else tile[0]))
        return problem.count * rows * ceil_div(problem.n, tile[2]) / device.multiprocessors

    def config(tile: tuple[int, int, int], **params: int | str) -> Config:
        return Config(
            "hopper", consumer_warpgroups=tile[0], m64_tiles=tile[1], tile_n=tile[2], **params
        )

    for ping_pong, tiles, least in (False, _COOPERATIVE, 0.4), (True, _PING_PONG, 0.8):
        for tile in tiles:
            if fill(tile, ping_pong) >= least:
                yield config(tile, ping_pong=ping_pong)
                if tile in _MULTICAST:
                    yield config(tile, ping_pong=ping_pong, multicast=_MULTICAST[tile])
    for resident, split_tiles in (2, _SMALL), (1, _SPLIT):
        for tile in split_tiles:
            splits = [split for split in _SPLITS if split * fill(tile) <= resident]
            # Blocks that each have a multiprocessor leave room for those of the next kernel.
            alone = [split for split in splits if split * fill(tile) <= 1]
            for split in sorted({*alone[-2:], *splits[-1:], *[1] * (resident == 2)}):
                yield config(tile, split=split, resident=resident)

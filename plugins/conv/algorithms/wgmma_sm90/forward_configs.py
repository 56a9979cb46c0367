"""The configs of forward.cu that are likely to be fast."""

from collections.abc import Iterator
from functools import partial

from autotune import Config


def _likely() -> Iterator[Config]:
    widths = (32, 64, 96, 128, 160, 192, 256)
    tiles = [
        (consumers, 1, n) for consumers in (1, 2, 3, 4) for n in widths if consumers * n <= 576
    ]
    tiles += [(2, 2, 32), (4, 2, 32), (2, 2, 64), (3, 2, 64), (2, 2, 128)]
    for consumers, m64_tiles, tile_n in tiles:
        tiled = partial(
            Config, "hopper", consumer_warpgroups=consumers, m64_tiles=m64_tiles, tile_n=tile_n
        )
        stage_kib = 8 * consumers * m64_tiles + tile_n // 8
        deepest = max(stages for stages in (3, 4, 6, 8) if stages * stage_kib <= 220)
        # Two such blocks have registers enough.
        shared = consumers * m64_tiles * tile_n <= 256 and consumers < 4
        yield tiled(stages=deepest)
        if deepest > 4:
            yield tiled(stages=deepest // 2)
        if shared:
            yield tiled(stages=4 if stage_kib <= 26 else 3, resident=2)
        if tile_n in (32, 64, 96, 128, 256):
            yield tiled(halo=True, stages=2, resident=1 + shared)
            yield tiled(halo=True, stages=3 + (consumers * m64_tiles <= 2))
            yield tiled(halo=True, stages=2, boxes=True)
        if consumers <= 2 and m64_tiles == 1 and tile_n in (32, 64, 128):
            for split in (2, 4, 8):
                yield tiled(stages=4, split=split)
                yield tiled(halo=True, stages=3, split=split)


LIKELY = tuple(_likely())

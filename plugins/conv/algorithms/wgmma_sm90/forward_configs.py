"""The configs of forward.cu that are likely to be fast."""

from collections.abc import Iterator
from functools import partial

from autotune import Config

_WIDTHS = (32, 64, 96, 128, 160, 192, 256)
# Each is the consumers, the tiles of 64 pixels that each takes, and the tile's width.
_TILES = (
    *((consumers, 1, n) for consumers in (1, 2, 3, 4) for n in _WIDTHS if consumers * n <= 576),
    *((2, 2, n) for n in (32, 64, 96, 128, 192)),
    *((3, 2, 64), (4, 2, 32), (4, 2, 64)),
)


def _likely(consumers: int, m64_tiles: int, tile_n: int) -> Iterator[Config]:
    tiled = partial(
        Config, "hopper", consumer_warpgroups=consumers, m64_tiles=m64_tiles, tile_n=tile_n
    )
    area, stage_kib = consumers * m64_tiles * tile_n, 8 * consumers * m64_tiles + tile_n // 8

    def deepest(kib: int) -> int:
        return max(stages for stages in (2, 3, 4, 6, 8) if stages == 2 or stages * stage_kib <= kib)

    # Two such blocks have registers enough. In one wave, the next kernel starts in the free half.
    pairs = area <= 256 and consumers < 4
    yield tiled(stages=deepest(224))
    if pairs:
        yield tiled(stages=deepest(111), resident=2)
    if m64_tiles == 1 and consumers < 4 and 128 <= tile_n <= 192:
        yield tiled(stages=deepest(224 - 16 * consumers), tma_store=True)
    if tile_n in (128, 256) and area >= 256:
        yield tiled(stages=deepest(224), boxes=True)

    if consumers > 1 or tile_n <= 128:
        yield tiled(halo=True, stages=2, resident=1 + pairs)
        yield tiled(halo=True, stages=3)
    if tile_n in (64, 128) and consumers % 2 == 0:
        yield tiled(halo="row", stages=3)
    if consumers > 1:
        boxed = partial(tiled, halo=True, boxes=True)
        yield boxed(stages=2, resident=1 + pairs)
        yield boxed(stages=3)
        if area >= 512 and tile_n >= 128:
            yield boxed(stages=2, cluster_m=2)
        if consumers == 2 and area <= 256:
            yield boxed(stages=3, tma_store=True, resident=1 + (area <= 64))

    if consumers <= 2 and m64_tiles == 1 and tile_n in (32, 64, 128, 256):
        for split in (2, 4, 8):
            yield tiled(stages=deepest(224), split=split)
            if area <= 128:
                yield tiled(stages=deepest(111), resident=2, split=split)
                yield tiled(halo=True, stages=2, resident=2, split=split)
            if tile_n < 256:
                yield tiled(halo=True, stages=3, split=split)
                yield tiled(halo="row", stages=3, split=split)


LIKELY = tuple(config for tile in _TILES for config in _likely(*tile))
FUSING = tuple(
    Config("hopper_fused", **config.params)
    for config in LIKELY
    if not {"halo", "boxes"} & config.params.keys()
)
"""Those for a pointwise layer whose prologue runs in the same kernel."""

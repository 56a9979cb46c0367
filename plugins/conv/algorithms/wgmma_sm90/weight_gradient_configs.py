"""The search space of weight_gradient.cu, and the configs in it that are likely to be fast."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from autotune import Algorithm, AutotuneError, Config
from autotune.plugins.conv.algorithms.wgmma_sm90.boxes import boxes_of
from autotune.plugins.conv.algorithms.wgmma_sm90.weight_gradient import MMA_WIDTHS, plan, sides_of
from autotune.plugins.conv.common.geometry import ceil_div, geometry_of
from autotune.plugins.conv.problems import WeightGradient

ALGORITHM = Algorithm(
    plan,
    {
        "consumers_m": (1, 2, 3, 4),
        "consumers_n": (1, 2, 3),
        "n_blocks": (3, 2, 1, 4, 5, 6, 7),
        "halo": (False, True),
        "swap": (False, True),
        "tile_k": (64, 128, 48, 96, 112),
        "cluster": (2, 1, 3, 4, 5, 6, 8),
        "fill": (100, 90, 50, 200, 400),
        "stages": (6, 8, 4),
    },
)

# For each width of a consumer's tile, the consumers along M and N.
_CONSUMERS = {
    64: ((1, 1), (2, 1), (1, 2), (3, 1), (1, 3), (4, 1)),
    128: ((1, 1), (2, 1), (1, 2), (3, 1), (4, 1)),
    192: ((1, 1), (2, 1)),
    256: ((1, 1), (2, 1)),
}
_HALO_CONSUMERS = (1, 1), (2, 1), (1, 2), (1, 3)
_SHORT_K_TILES, _LONG_K_TILES = (64, 48), (128, 112, 96)
_SPLITS = (1, 100), (2, 100), (3, 100), (4, 100), (6, 100), (8, 100), (1, 50), (2, 200), (1, 400)


def likely(conv: WeightGradient) -> Iterator[Config]:
    with contextlib.suppress(AutotuneError):
        for shape in _shapes(conv):
            yield from _sized(conv, shape)


def resized(conv: WeightGradient, config: Config) -> Iterator[Config]:
    """The config's tile, with the K-tiles and the K-splits that may suit the problem's size."""
    if config.algorithm == "hopper":
        yield from _sized(conv, dict(config.params))


def _shapes(conv: WeightGradient) -> Iterator[dict[str, Any]]:
    def unused_rows(channels: int) -> float:
        return -channels % 64 / channels

    swaps = conv.groups == max(conv.stride) == 1 < conv.taps
    swaps &= unused_rows(conv.out_channels) > unused_rows(conv.in_channels)
    for swap in (False, True) if swaps else (False,):
        _, b = sides_of(conv, swap)
        width, kernel = b.row_bytes // 2, max(conv.kernel_size)
        blocks = conv.taps * ceil_div(b.slab, width)
        tiles = {
            (min(n // width, blocks, 6), False, *consumers)
            for n in _CONSUMERS
            for consumers in _CONSUMERS[n]
        }
        for n in (192, 256) if kernel > 1 else ():
            taps = ceil_div(kernel, ceil_div(kernel, min(n // width, 7)))
            while taps * width not in MMA_WIDTHS:
                taps -= 1
            tiles.update((taps, True, *consumers) for consumers in _HALO_CONSUMERS)
        for tile in sorted(tiles):
            names = "n_blocks", "halo", "consumers_m", "consumers_n"
            yield dict(zip(names, tile, strict=True), swap=swap)


def _sized(conv: WeightGradient, shape: dict[str, Any]) -> Iterator[Config]:
    k_tiles = _k_tiles(conv, shape["swap"], shape["n_blocks"] if shape["halo"] else 1)
    # Several waves of blocks even out taps that skip much padding, and only long sums repay them.
    long = geometry_of(conv).k * conv.weight.size > 2**34
    for tile_k, (cluster, fill) in itertools.product(k_tiles, _SPLITS):
        if fill <= 100 or long:
            yield Config("hopper", **shape | {"tile_k": tile_k, "cluster": cluster, "fill": fill})


@lru_cache(maxsize=256)
def _k_tiles(conv: WeightGradient, swap: bool, halo_taps: int) -> list[int]:
    """A short and a long K-tile. Odd lengths need kernels of their own, so they must save work."""
    found = []
    for lengths in (_SHORT_K_TILES, _LONG_K_TILES):
        pixels = {}
        for tile_k in lengths:
            with contextlib.suppress(AutotuneError):
                boxes = math.prod(boxes_of(conv, swap, tile_k, halo_taps).counts)
                pixels[tile_k] = boxes * tile_k * (1 if tile_k == lengths[0] else 1.07)
        found += sorted(pixels, key=pixels.__getitem__)[:1]
    return found

"""The general algorithm, which serves every problem on every device. See direct.cu."""

import itertools
from collections.abc import Iterator

from autotune import Algorithm, Config, Device, Launch, Plan, require
from autotune.plugins.conv.layout import Layout, ceil_div, layout_of, source
from autotune.plugins.conv.problems import Conv, Forward, WeightGradient

_SOURCE = source("direct.cu")
_THREADS = 128
_SHORTEST_SHARE = 32  # terms; with fewer, the partial sums cost more than they save
_TILES = (1, 4, 8)
_SPLITS = (1, 8, 64, 512)


def plan(conv: Conv, device: Device, tile_m: int, tile_n: int, split: int) -> Plan:
    layout = layout_of(conv)
    require(tile_m == 1 or tile_m < 2 * layout.rows, "the tile is taller than the product")
    require(tile_n == 1 or tile_n < 2 * layout.columns, "the tile is wider than the product")
    require(tile_m * tile_n <= 32, "the tile does not fit in registers")
    largest = min(min(layout.rows, 8) * min(layout.columns, 8), 32)
    require(2 * tile_m * tile_n >= largest or not layout.is_long(device), "the tile is too small")
    require(split == 1 or split <= _useful_split(layout, device, tile_m, tile_n), "it is too split")
    run = conv.group_inputs if isinstance(conv, Forward) else conv.group_outputs
    kernel = layout.kernel(
        _SOURCE,
        "conv_direct",
        TILE_M=tile_m,
        TILE_N=tile_n,
        VECTOR=1 if isinstance(conv, WeightGradient) else min(layout.vector(run, device), 4),
        SPLIT=split > 1,
        THREADS=_THREADS,
    )
    grid = ceil_div(_items(layout, tile_m, tile_n), _THREADS), 1, split
    launch = Launch(kernel, grid, _THREADS, layout.product_args(split > 1), overlap=True)
    return layout.merged(launch, split, device) if split > 1 else Plan([launch])


def ranked(conv: Conv, device: Device) -> Iterator[Config]:
    layout = layout_of(conv)
    for tile_m, tile_n in ((4, 8), (4, 4), (1, 8), (4, 1), (1, 1)):
        useful = _useful_split(layout, device, tile_m, tile_n)
        split = max(split for split in _SPLITS if split == 1 or split <= useful)
        if _items(layout, tile_m, tile_n) * split >= 256 * device.multiprocessors:
            yield Config("direct", tile_m=tile_m, tile_n=tile_n, split=split)
    yield Config("direct", tile_m=1, tile_n=1, split=split)
    for tile_m, tile_n in itertools.product(_TILES, _TILES):
        yield Config("direct", tile_m=tile_m, tile_n=tile_n)


def _items(layout: Layout, tile_m: int, tile_n: int) -> int:
    return layout.products * ceil_div(layout.rows, tile_m) * ceil_div(layout.columns, tile_n)


def _useful_split(layout: Layout, device: Device, tile_m: int, tile_n: int) -> int:
    room = 4096 * device.multiprocessors // max(_items(layout, tile_m, tile_n), 1)
    return min(room, layout.depth // _SHORTEST_SHARE)


ALGORITHM = Algorithm(plan, {"tile_m": _TILES, "tile_n": _TILES, "split": _SPLITS})

"""The plan for kernel.cu. It has no cost model, because it is the last resort."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from autotune import Algorithm, Config, Device, Launch, Plan, Source, require
from autotune.plugins.common import split_k
from autotune.plugins.conv.common.geometry import Geometry, ceil_div, geometry_of
from autotune.plugins.conv.problems import Conv, Forward, WeightGradient

_SOURCE = Source(Path(__file__).with_name("kernel.cu"))
_THREADS = 128
_MIN_K_PER_SPLIT = 32  # with less, the reduction costs more than the split saves
_TILES = (1, 4, 8)
_SPLITS = (1, 8, 64, 512)


def plan(conv: Conv, device: Device, tile_m: int, tile_n: int, split: int) -> Plan:
    geometry = geometry_of(conv)
    require(tile_m == 1 or tile_m < 2 * geometry.m, "the tile is taller than the GEMM")
    require(tile_n == 1 or tile_n < 2 * geometry.n, "the tile is wider than the GEMM")
    require(tile_m * tile_n <= 32, "the tile does not fit in registers")
    largest = min(min(geometry.m, 8) * min(geometry.n, 8), 32)
    require(
        2 * tile_m * tile_n >= largest or not geometry.is_large(device), "the tile is too small"
    )
    useful = _useful_split(geometry, device, tile_m, tile_n)
    require(split == 1 or split <= useful, "the K-split is larger than is useful")
    channels = conv.group_inputs if isinstance(conv, Forward) else conv.group_outputs
    kernel = geometry.kernel(
        _SOURCE,
        "conv_direct",
        TILE_M=tile_m,
        TILE_N=tile_n,
        VECTOR=1 if isinstance(conv, WeightGradient) else min(geometry.vector(channels, device), 4),
        SPLIT_K=split > 1,
        THREADS=_THREADS,
    )
    grid = ceil_div(_threads(geometry, tile_m, tile_n), _THREADS), 1, split
    launch = Launch(kernel, grid, _THREADS, split_k.kernel_args(geometry, split), overlap=True)
    return split_k.with_reduction(geometry, device, launch, split)


def ranked(conv: Conv, device: Device) -> Iterator[Config]:
    geometry = geometry_of(conv)
    for tile_m, tile_n in ((4, 8), (4, 4), (1, 8), (4, 1), (1, 1)):
        useful = _useful_split(geometry, device, tile_m, tile_n)
        split = max(split for split in _SPLITS if split == 1 or split <= useful)
        if _threads(geometry, tile_m, tile_n) * split >= 256 * device.multiprocessors:
            yield Config("direct", tile_m=tile_m, tile_n=tile_n, split=split)
    yield Config("direct", tile_m=1, tile_n=1, split=split)
    for tile_m, tile_n in itertools.product(_TILES, _TILES):
        yield Config("direct", tile_m=tile_m, tile_n=tile_n)


def _threads(geometry: Geometry, tile_m: int, tile_n: int) -> int:
    return geometry.gemms * ceil_div(geometry.m, tile_m) * ceil_div(geometry.n, tile_n)


def _useful_split(geometry: Geometry, device: Device, tile_m: int, tile_n: int) -> int:
    room = 4096 * device.multiprocessors // max(_threads(geometry, tile_m, tile_n), 1)
    return min(room, geometry.k // _MIN_K_PER_SPLIT)


ALGORITHM = Algorithm(plan, {"tile_m": _TILES, "tile_n": _TILES, "split": _SPLITS})

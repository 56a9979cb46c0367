"""The implicit matrix product on tensor cores. See gemm.cu."""

import itertools
import math
from collections.abc import Iterator
from functools import cache

from autotune import Algorithm, Config, Device, Launch, Plan, require
from autotune.plugins.conv.layout import (
    NARROW_LIMIT,
    Layout,
    ceil_div,
    layout_of,
    require_tensor_cores,
    source,
)
from autotune.plugins.conv.problems import Conv, Forward, WeightGradient

_SOURCE = source("gemm.cu")
_STEP_BYTES = 32
_LARGEST_CLUSTER = 8
_MOST_COPIES = 16  # of one factor, by one thread, for each slice

_TILES_M = (64, 128, 32, 16, 256)
_TILES_N = (64, 128, 32, 16)
# Tile rows, tile columns and teams. They are few, so that untuned shapes share their kernels.
_LIKELY_SHAPES = (
    (128, 64, 1),
    (128, 32, 1),
    (32, 128, 1),
    (64, 64, 1),
    (32, 64, 1),
    (32, 64, 2),
    (32, 32, 4),
    (64, 16, 2),
)
# For products with few rows or columns, or with channels that only narrow copies divide.
_SMALL_SHAPES = (
    (256, 16, 1),
    (64, 16, 1),
    (32, 32, 1),
    (16, 64, 1),
    (32, 16, 2),
    (16, 32, 2),
    (16, 16, 4),
)
_SPLITS = (1, 2, 4, 8, 16)
_LONG_SPLITS = (1, 2, 4, 8, 16, 32, 64, 128, 256)


def plan(
    conv: Conv,
    device: Device,
    tile_m: int,
    tile_n: int,
    warps: int,
    teams: int,
    steps: int,
    stages: int,
    split: int,
    vector: int,
) -> Plan:
    require_tensor_cores(conv, device)
    layout = layout_of(conv)
    warps_m, warps_n = _warp_grid(tile_m, tile_n, warps // teams)
    sums = tile_m * tile_n * teams // (32 * warps)
    require(warps_m, "the warps do not divide the tile")
    require(sums <= (64 if conv.dtype == "float32" else 128), "the sums do not fit in registers")
    require(tile_m == 16 or tile_m < 2 * layout.rows, "the tile is taller than the product")
    require(tile_n == 16 or tile_n < 2 * layout.columns, "the tile is wider than the product")
    require(layout.depth < NARROW_LIMIT, "the reduction is too long")

    terms = teams * steps * _STEP_BYTES // layout.itemsize
    slices = ceil_div(layout.depth, terms * split)
    tiles = _tiles(layout, tile_m, tile_n)
    blocks = tiles * layout.products
    shallowest = steps == 2 and (teams == 1 or sums == 8)
    require(terms < 2 * layout.depth or shallowest, "a slice is deeper than the product")
    require((split - 1) * slices * terms < max(layout.depth, 1), "a block would have no terms")
    require(split == 1 or blocks * split <= _room(device, 4), "the device is full without a split")
    require(teams == 1 or blocks <= _room(device, 8), "the device is full without teams")

    forward, weights = isinstance(conv, Forward), isinstance(conv, WeightGradient)
    if weights:  # a cluster needs a power of two
        split = max(split, 2 ** math.ceil(math.log2(layout.least_split(teams))))

    threads = 32 * warps
    left = layout.vector(conv.group_inputs if forward else conv.group_outputs, device, vector)
    right = layout.vector(conv.group_inputs, device, vector)
    idle = min(tile_m, tile_n) * terms * layout.itemsize < 16 * threads
    require(vector == 16 or idle, "narrow copies only help threads that would have none")
    left_bytes = _slice_bytes(layout, tile_m, terms, left, threads, along_depth=not weights)
    right_bytes = _slice_bytes(layout, tile_n, terms, right, threads, along_depth=forward)
    stages = max(min(stages, slices + 1), 2)
    shared_bytes = max(
        min(stages, slices) * (left_bytes + right_bytes), teams * tile_m * (tile_n + 8) * 4
    )

    cluster = _cluster(device, split)
    merged = split > cluster
    kernel = layout.kernel(
        _SOURCE,
        "conv_gemm",
        TILE_M=tile_m,
        TILE_N=tile_n,
        WARPS_M=warps_m,
        WARPS_N=warps_n,
        WARPS_K=teams,
        STEPS=steps,
        STAGES=stages,
        SPLIT=split > 1,
        CLUSTER=cluster,
        LEFT_VECTOR=left,
        RIGHT_VECTOR=right,
        OUT_VECTOR=min(layout.vector(layout.columns, device), 4),
        TRIPLE=conv.dtype == "float32",
        RESIDENT=2 if sums * (2 if conv.dtype == "float32" else 1) <= 64 else 1,
    )
    grid, args = (tiles, layout.products, split), layout.product_args(merged)
    launch = Launch(
        kernel, grid, threads, args, shared_bytes, overlap=True, cluster=(1, 1, cluster)
    )
    return layout.merged(launch, split, device) if merged else Plan([launch])


def likely(conv: Conv, device: Device) -> Iterator[Config]:
    """A config for each likely shape and split."""
    layout = layout_of(conv)
    splits = _LONG_SPLITS if isinstance(conv, WeightGradient) else _SPLITS
    narrow = layout.vector(math.gcd(conv.group_inputs, conv.group_outputs), device) < 4
    for (tile_m, tile_n, teams), split in itertools.product(_LIKELY_SHAPES + _SMALL_SHAPES, splits):
        shallow = layout.depth * layout.itemsize < 128 * teams * split
        yield Config(
            "gemm",
            tile_m=tile_m,
            tile_n=tile_n,
            teams=teams,
            steps=2 if narrow or shallow or teams == 4 else 4,
            stages=6 if teams == 4 else 4 if tile_m + tile_n <= 96 else 3,
            split=split,
        )


def with_long_splits(config: Config) -> Iterator[Config]:
    """Its tile at each split that no cluster holds. They all share one kernel."""
    for split in _LONG_SPLITS:
        if config.algorithm == "gemm" and split > _LARGEST_CLUSTER:
            yield Config("gemm", **{**config.params, "split": split})


def _cluster(device: Device, split: int) -> int:
    return split if split <= _LARGEST_CLUSTER and device.capability >= 90 else 1


def _tiles(layout: Layout, tile_m: int, tile_n: int) -> int:
    return ceil_div(layout.rows, tile_m) * ceil_div(layout.columns, tile_n)


def _room(device: Device, waves: int) -> int:
    return waves * max(device.multiprocessors, 8)


@cache
def _warp_grid(tile_m: int, tile_n: int, warps: int) -> tuple[int, int]:
    """The arrangement that reads the fewest fragments, or zeros if none gives a warp 16 by 16."""
    grids = [(m, warps // m) for m in (8, 4, 2, 1) if m <= warps]
    fitting = [(m, n) for m, n in grids if 16 * m <= tile_m and 16 * n <= tile_n]
    return min(fitting, key=lambda grid: tile_m // grid[0] + tile_n // grid[1], default=(0, 0))


def _slice_bytes(
    layout: Layout, lines: int, terms: int, vector: int, threads: int, along_depth: bool
) -> int:
    height, width = (lines, terms) if along_depth else (terms, lines)
    require(width <= vector * threads, "a row of a slice has more copies than there are threads")
    require(height * width <= _MOST_COPIES * vector * threads, "a thread has too many copies")
    return height * width * layout.itemsize


def algorithm(long_reduction: bool = False) -> Algorithm:
    space = {
        "tile_m": _TILES_M[:-1] if long_reduction else _TILES_M,
        "tile_n": _TILES_N,
        "warps": (4, 8),
        "teams": (1, 2, 4) if long_reduction else (1, 2, 4, 8),
        "steps": (4, 2),
        "stages": (3, 4) if long_reduction else (3, 4, 6),
        "split": _LONG_SPLITS if long_reduction else _SPLITS,
        "vector": (16, 8),
    }
    return Algorithm(plan, space)

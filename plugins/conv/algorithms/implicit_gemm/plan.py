"""The plan for kernel.cu, and the configs that are likely to be fast."""

import itertools
import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from autotune import Algorithm, Config, Device, Launch, Plan, Source, require
from autotune.plugins.common import split_k
from autotune.plugins.common.cost import CostedPlan, MainKernel
from autotune.plugins.conv.algorithms.implicit_gemm.cost import Tiling
from autotune.plugins.conv.common.geometry import (
    INDEX32_LIMIT,
    Geometry,
    ceil_div,
    geometry_of,
    require_tensor_cores,
)
from autotune.plugins.conv.problems import Conv, Forward, WeightGradient

_SOURCE = Source(Path(__file__).with_name("kernel.cu"))
_MMA_K_BYTES = 32
_LARGEST_CLUSTER = 8
_MAX_COPIES = 16  # of one operand, by one thread, for each K-tile

_TILES_M = (64, 128, 32, 16, 256)
_TILES_N = (64, 128, 32, 16)
# Each is a tile's M, its N and its K-split warps.
# They are few, so that untuned shapes share their kernels.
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
# These suit a small M or N, and channels that only narrow copies divide.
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
    warps_k: int,
    k_steps: int,
    stages: int,
    split: int,
    vector: int,
) -> Plan:
    require_tensor_cores(conv, device)
    geometry = geometry_of(conv)
    tf32x3 = conv.dtype == "float32"
    warps_m, warps_n = _warp_grid(tile_m, tile_n, warps // warps_k)
    accumulators = tile_m * tile_n * warps_k // (32 * warps)
    require(warps_m, "the warps do not divide the tile")
    require(accumulators <= (64 if tf32x3 else 128), "the accumulators do not fit in registers")
    require(tile_m == 16 or tile_m < 2 * geometry.m, "the tile is taller than the GEMM")
    require(tile_n == 16 or tile_n < 2 * geometry.n, "the tile is wider than the GEMM")
    require(geometry.k < INDEX32_LIMIT, "K is too long")

    tile_k = warps_k * k_steps * _MMA_K_BYTES // geometry.itemsize
    k_tiles = ceil_div(geometry.k, tile_k * split)
    tiles = _tiles(geometry, tile_m, tile_n)
    blocks = tiles * geometry.gemms
    shortest = k_steps == 2 and (warps_k == 1 or accumulators == 8)
    require(tile_k < 2 * geometry.k or shortest, "a K-tile is longer than K")
    require((split - 1) * k_tiles * tile_k < max(geometry.k, 1), "a K-split would be empty")
    require(split == 1 or blocks * split <= _room(device, 4), "the device is full without split-K")
    require(warps_k == 1 or blocks <= _room(device, 8), "the device is full without K-split warps")

    forward, weights = isinstance(conv, Forward), isinstance(conv, WeightGradient)
    if weights or not tf32x3:  # a cluster needs a power of two
        split = max(split, 2 ** math.ceil(math.log2(split_k.min_splits(geometry, warps_k))))

    threads = 32 * warps
    a_vector = geometry.vector(conv.group_inputs if forward else conv.group_outputs, device, vector)
    b_vector = geometry.vector(conv.group_inputs, device, vector)
    idle = min(tile_m, tile_n) * tile_k * geometry.itemsize < 16 * threads
    require(vector == 16 or idle, "narrow copies only help threads that would have none")
    _require_copies(tile_m, tile_k, a_vector, threads, k_major=not weights)
    _require_copies(tile_n, tile_k, b_vector, threads, k_major=forward)
    stage_bytes = (tile_m + tile_n) * tile_k * geometry.itemsize
    stages = max(min(stages, k_tiles + 1), 2)
    shared_bytes = max(min(stages, k_tiles) * stage_bytes, warps_k * tile_m * (tile_n + 8) * 4)

    cluster = _cluster(device, split)
    parts = split // cluster
    resident = 2 if accumulators * (2 if tf32x3 else 1) <= 64 else 1
    kernel = geometry.kernel(
        _SOURCE,
        "conv_gemm",
        TILE_M=tile_m,
        TILE_N=tile_n,
        WARPS_M=warps_m,
        WARPS_N=warps_n,
        WARPS_K=warps_k,
        K_STEPS=k_steps,
        STAGES=stages,
        SPLIT_K=split > 1,
        CLUSTER=cluster,
        A_VECTOR=a_vector,
        B_VECTOR=b_vector,
        OUT_VECTOR=min(geometry.vector(geometry.n, device), 4),
        TF32X3=tf32x3,
        RESIDENT=resident,
    )
    grid, args = (tiles, geometry.gemms, split), split_k.kernel_args(geometry, parts)
    launch = Launch(
        kernel, grid, threads, args, shared_bytes, overlap=True, cluster=(1, 1, cluster)
    )
    tiling = Tiling(
        tile_m,
        tile_n,
        tile_k,
        warps_m,
        warps_n,
        warps_k,
        stages,
        split,
        cluster,
        a_vector,
        b_vector,
    )
    return CostedPlan.of(
        split_k.with_reduction(geometry, device, launch, parts),
        MainKernel(conv, launch, tiling, resident),
    )


def likely(conv: Conv, device: Device) -> Iterator[Config]:
    """A config for each likely shape and split."""
    geometry = geometry_of(conv)
    splits = _LONG_SPLITS if isinstance(conv, WeightGradient) else _SPLITS
    narrow = geometry.vector(math.gcd(conv.group_inputs, conv.group_outputs), device) < 4
    for (tile_m, tile_n, warps_k), split in itertools.product(
        _LIKELY_SHAPES + _SMALL_SHAPES, splits
    ):
        short_k = geometry.k * geometry.itemsize < 128 * warps_k * split
        yield Config(
            "gemm",
            tile_m=tile_m,
            tile_n=tile_n,
            warps_k=warps_k,
            k_steps=2 if narrow or short_k or warps_k == 4 else 4,
            stages=6 if warps_k == 4 else 4 if tile_m + tile_n <= 96 else 3,
            split=split,
        )


def with_long_splits(config: Config) -> Iterator[Config]:
    """The config at each K-split that is too large for a cluster. All share one kernel."""
    for split in _LONG_SPLITS:
        if config.algorithm == "gemm" and split > _LARGEST_CLUSTER:
            yield Config("gemm", **{**config.params, "split": split})


def _cluster(device: Device, split: int) -> int:
    return split if split <= _LARGEST_CLUSTER and device.capability >= 90 else 1


def _tiles(geometry: Geometry, tile_m: int, tile_n: int) -> int:
    return ceil_div(geometry.m, tile_m) * ceil_div(geometry.n, tile_n)


def _room(device: Device, waves: int) -> int:
    return waves * max(device.multiprocessors, 8)


@cache
def _warp_grid(tile_m: int, tile_n: int, warps: int) -> tuple[int, int]:
    """The warps along M and N that load the fewest fragments; zeros if none gets 16 by 16."""
    grids = [(m, warps // m) for m in (8, 4, 2, 1) if m <= warps]
    fitting = [(m, n) for m, n in grids if 16 * m <= tile_m and 16 * n <= tile_n]
    return min(fitting, key=lambda grid: tile_m // grid[0] + tile_n // grid[1], default=(0, 0))


def _require_copies(size_mn: int, tile_k: int, vector: int, threads: int, k_major: bool) -> None:
    """Reject an operand's tile that the block's threads cannot copy in a few passes."""
    row = tile_k if k_major else size_mn
    require(row <= vector * threads, "a row of a K-tile has more copies than there are threads")
    require(size_mn * tile_k <= _MAX_COPIES * vector * threads, "a thread has too many copies")


def algorithm(long_reduction: bool = False) -> Algorithm:
    space = {
        "tile_m": _TILES_M[:-1] if long_reduction else _TILES_M,
        "tile_n": _TILES_N,
        "warps": (4, 8),
        "warps_k": (1, 2, 4) if long_reduction else (1, 2, 4, 8),
        "k_steps": (4, 2),
        "stages": (3, 4) if long_reduction else (3, 4, 6),
        "split": _LONG_SPLITS if long_reduction else _SPLITS,
        "vector": (16, 8),
    }
    return Algorithm(plan, space)

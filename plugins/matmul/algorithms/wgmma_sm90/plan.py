"""The plan for kernel.cu."""

import math
from pathlib import Path
from typing import Any

from autotune import Algorithm, Device, Launch, Plan, Source, require
from autotune.plugins.common.cost import CostedPlan, MainKernel
from autotune.plugins.common.product import ceil_div
from autotune.plugins.common.sm90 import MAX_CLUSTER, require_sm90
from autotune.plugins.common.split_k import min_splits
from autotune.plugins.matmul.algorithms.wgmma_sm90 import maps, resources
from autotune.plugins.matmul.algorithms.wgmma_sm90.schedule import Schedule
from autotune.plugins.matmul.algorithms.wgmma_sm90.tiling import ROW_BYTES, Tiling
from autotune.plugins.matmul.estimate import estimate_ns
from autotune.plugins.matmul.geometry import geometry_of
from autotune.plugins.matmul.problems import Matmul

_SOURCE = Source(Path(__file__).with_name("kernel.cu"))
# By the operand that is multicast: a cluster's blocks along M and along N.
_CLUSTERS = {"none": (1, 1), "b": (2, 1), "a": (1, 2)}
_SMALL_TILE = 64 * 128


def plan(
    problem: Matmul,
    device: Device,
    consumer_warpgroups: int,
    m64_tiles: int,
    tile_n: int,
    ping_pong: bool,
    multicast: str,
    split: int,
    resident: int,
) -> CostedPlan:
    """`resident` is the blocks that fit on a multiprocessor, those of the next kernel included."""
    require_sm90(problem.dtype, device)
    maps.require_maps(problem)
    geometry, tf32x3 = geometry_of(problem), problem.dtype == "float32"
    if not tf32x3:  # A long sum would drift, so K is split whatever the config says.
        split = max(split, min_splits(geometry, 1))
    require(split <= MAX_CLUSTER, "K is too long for a cluster's accumulators")
    require(split == 1 or multicast == "none", "a cluster either multicasts or splits K")
    takes_turns = consumer_warpgroups > 1 and split == 1 and not tf32x3
    require(takes_turns or not ping_pong, "ping-pong needs several consumers and a plain mainloop")

    cluster_m, cluster_n = _CLUSTERS[multicast]
    tile_m = 64 * m64_tiles * (1 if ping_pong else consumer_warpgroups)
    fits_box = tile_m // cluster_n <= maps.MAX_BOX_ROWS or not problem.a.k_major
    require(fits_box, "the tile is too tall for one box")
    all_k_tiles = ceil_div(problem.k * problem.itemsize, ROW_BYTES)
    k_tiles = ceil_div(all_k_tiles, split)
    require((split - 1) * k_tiles < all_k_tiles, "a K-split would be empty")
    is_cut = problem.a.k_major and cluster_n == 1
    a_rows = min(tile_m, 8 * ceil_div(problem.m, 8)) if is_cut else tile_m

    tile = consumer_warpgroups, m64_tiles, tile_m, tile_n, ping_pong
    tiling = Tiling(*tile, cluster_m, cluster_n, split, resident, k_tiles, a_rows)
    schedule = Schedule.of(problem, device, tiling)
    tiles_per_block = ceil_div(schedule.tiles, schedule.clusters)
    tiling = tiling._replace(tiles_per_block=tiles_per_block, keeps_b=schedule.keeps_b)
    tiling, shared_bytes = resources.with_shared_memory(problem, device, tiling)
    registers = resources.Registers.of(problem, tiling)
    # A small tile is soon done, and cannot wait until then for its residual.
    prefetches_residual = problem.residual and tiling.buffers > 0 and tile_m * tile_n > _SMALL_TILE
    kernel = geometry.kernel(
        _SOURCE,
        "matmul_wgmma",
        CONSUMERS=consumer_warpgroups,
        M64_TILES=m64_tiles,
        TILE_N=tile_n,
        PING_PONG=ping_pong,
        CLUSTER_M=cluster_m,
        CLUSTER_N=cluster_n,
        K_SPLITS=split,
        MAX_STAGES=resources.MAX_STAGES,
        BUFFERS=tiling.buffers,
        RAGGED=resources.is_ragged(problem) * math.gcd(problem.n, 2),
        TF32X3=tf32x3,
        PREFETCHES_RESIDUAL=prefetches_residual,
        RESIDENT=resident,
        **registers._asdict(),
    )
    a_map = maps.operand_map(problem, "a", a_rows, cluster_n)
    tensor_maps = (  # A's stands in for one that the kernel does not use.
        a_map,
        maps.operand_map(problem, "b", tile_n, cluster_m),
        maps.output_map(problem, tile_n) if tiling.buffers else a_map,
        maps.residual_map(problem, tile_n) if prefetches_residual else a_map,
    )
    grid: tuple[Any, ...] = (  # This is the struct `MatrixGrid`.
        schedule.order,
        *(problem.m, problem.n, all_k_tiles),
        *maps.batch_steps(problem),
        *(tiling.stages, a_rows, int(schedule.keeps_b)),
    )
    head, cluster = schedule.head(problem, device, tiling), cluster_m * cluster_n
    launch = Launch(
        kernel,
        (schedule.clusters * cluster, split),
        registers.THREADS,
        (*tensor_maps, grid, geometry.operands, geometry.shape, head),
        shared_bytes,
        overlap=True,
        cluster=(cluster, split),
    )
    return CostedPlan.of(Plan([launch]), MainKernel(problem, launch, tiling, resident))


_SPACE = {
    "consumer_warpgroups": (2, 1, 3),
    "m64_tiles": (1, 2, 3),
    "tile_n": (128, 32, 64, 96, 160, 192, 256),
    "ping_pong": (False, True),
    "multicast": tuple(_CLUSTERS),
    "split": (1, 2, 3, 4, 6, 8),
    "resident": (1, 2, 3),
}
ALGORITHM = Algorithm(plan, _SPACE, estimate=estimate_ns)

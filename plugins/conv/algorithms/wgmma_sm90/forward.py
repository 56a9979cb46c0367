"""The plan for forward.cu."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from autotune import Algorithm, Device, Divisor, Launch, Plan, Source, require
from autotune.plugins.common.cost import CostedPlan, MainKernel
from autotune.plugins.common.sm90 import SWIZZLE_PERIOD, room_for_stages, shared_bytes_to_spread
from autotune.plugins.conv.algorithms.wgmma_sm90.cost import ForwardTiling
from autotune.plugins.conv.algorithms.wgmma_sm90.forward_prologue import Table
from autotune.plugins.conv.algorithms.wgmma_sm90.forward_registers import budget
from autotune.plugins.conv.algorithms.wgmma_sm90.forward_tiles import tiles_of
from autotune.plugins.conv.algorithms.wgmma_sm90.forward_work import (
    MAX_B_STAGES,
    Blocks,
    Stages,
    share_of_k,
)
from autotune.plugins.conv.algorithms.wgmma_sm90.limits import MAX_STAGES, require_wgmma
from autotune.plugins.conv.algorithms.wgmma_sm90.stencil import stencil_of
from autotune.plugins.conv.algorithms.wgmma_sm90.weights import DIAGONAL_SLAB, Weights
from autotune.plugins.conv.common import flip
from autotune.plugins.conv.common.geometry import ceil_div, geometry_of
from autotune.plugins.conv.problems import Conv

_SOURCE = Source(Path(__file__).with_name("forward.cu"))
# A block's M by N by the bytes of K. Tensor cores take about 4 µs over this much, and a shorter
# block gains more from starting beside the previous kernel than it can lose by sharing them.
_LONG_MAINLOOP = 2**25
# Such a block starts too late to hide a long prefetch, and its first loads would wait behind it.
_SHORT_PREFETCH = 1 << 20
_SKIPS_BELOW = 0.9  # the share of taps outside the padding
# Weights that fit in a block's stages are reloaded for each tile only if the block is then left
# with this share of its tiles, and each has so many K-tiles.
_WORTH_RELOADING, _LONG_K_TILES = 0.8, 8
_STORE_ROWS = 2 * 64  # Each of a consumer's four warps has two buffers of 16 rows.

_weights_of = lru_cache(maxsize=64)(Weights.of)


def plan(
    conv: Conv,
    device: Device,
    consumer_warpgroups: int,
    m64_tiles: int,
    tile_n: int,
    stages: int,
    resident: int,
    halo: bool | str,
    split: int,
    boxes: bool,
    cluster_m: int,
    tma_store: bool,
) -> CostedPlan:
    """`stages` are those of A, and `resident` is the blocks on a multiprocessor."""
    consumers, tile_m = consumer_warpgroups, 64 * consumer_warpgroups * m64_tiles
    require_wgmma(conv, device)
    geometry, stencil, weights = geometry_of(conv), stencil_of(conv), _weights_of(conv)
    tf32x3, row = conv.dtype == "float32", weights.row_bytes
    require(tile_n == 32 or tile_n < 2 * weights.slab_results, "the tile is wider than the GEMM")
    whole_slab = tile_n == DIAGONAL_SLAB and split == 1
    require(whole_slab or not weights.diagonal, "narrow groups take one slab to a tile")
    table = Table.of(conv, device, tile_m, row)
    threads, registers = budget(weights, consumers, m64_tiles, tile_n, resident)

    tiles = tiles_of(conv, consumers, m64_tiles, halo, boxes)
    k, room = share_of_k(weights, tiles.halo_axes, split), resident * device.multiprocessors
    blocks = Blocks.in_columns(weights, tiles, tile_n, k, cluster_m, room)
    needless = k.splits > 1 and split > 1 and blocks.along_x * split > room
    require(not needless, "the device is full without split-K")

    store_row = tma_store * (64 if tile_n * geometry.itemsize % 128 else 128)
    store_bytes = consumers * _STORE_ROWS * store_row
    more_barriers = tf32x3 * MAX_B_STAGES + 16 * (k.splits > 1)
    static_bytes = geometry.affine_table_bytes(tile_n) + 8 * more_barriers
    stage_room = room_for_stages(device, resident) - static_bytes - store_bytes
    sums_bytes = tile_m * tile_n * 4 * (k.splits > 1)
    require(sums_bytes <= stage_room, "the K-split's sums do not fit in shared memory")
    stages = min(stages, k.a_loads * blocks.tiles_per_block)
    pushed_bytes = k.pushed_bytes(consumers, m64_tiles * tile_n, geometry.itemsize)
    ring = Stages.of(weights, tiles, tile_n, k, stages, stage_room, pushed_bytes, table.stage_bytes)
    filling = blocks.filling(tiles, k, cluster_m, room)
    much_shorter = filling.tiles_per_block <= _WORTH_RELOADING * blocks.tiles_per_block
    if not ring.b_fits or (much_shorter and k.k_tiles >= _LONG_K_TILES and not weights.diagonal):
        blocks, ring = filling, ring._replace(b_fits=False)
    grid = blocks.along_x, k.blocks

    skips = (
        tiles.live_share < _SKIPS_BELOW and geometry.phases == cluster_m == 1 and not ring.b_fits
    )
    # Each block then takes tiles from all parts of an image, and so a fair share of the taps.
    images = conv.batch if skips and blocks.tiles_per_block > 1 else 1
    image_tiles = ceil_div(tiles.m_tiles, images)
    in_step = k.splits == 1 and not (ring.b_fits or tf32x3)
    require(cluster_m == 1 or in_step, "multicast is for blocks that stream the same weights")

    k_bytes = weights.slab_sources * geometry.itemsize
    uneven = weights.sets % k.splits > 0 if skips else k.is_uneven
    layout = weights.layout(permutable=not tma_store, padded=uneven or k_bytes % row > 0)
    overreads = uneven or k_bytes % (32 * weights.k_steps) > 0
    mixes_groups = 0 < weights.diagonal < 16 or (conv.groups > 1 and overreads)
    a_map = b_map = tiles.source_map(row)
    if not weights.diagonal:
        b_map = weights.tensor_map(layout, tile_n, cluster_m)
    if tma_store:
        whole = conv.groups == 1 or weights.slab_results % tile_n == 0
        require(whole and k.splits == 1 and not weights.ragged, "the TMA stores only whole tiles")
        require(not (tf32x3 or mixes_groups or geometry.overhangs), "results may need mending")
    kernel = geometry.shared_kernel(
        _SOURCE,
        "conv_wgmma",
        FOOTPRINTS=stencil.footprints,
        HAS_EMPTY_PHASE=0 in stencil.phase_taps(),
        M64_TILES=m64_tiles,
        TILE_N=tile_n,
        ROW_BYTES=row,
        K_STEPS=weights.k_steps,
        MAX_A_STAGES=MAX_STAGES,
        MAX_B_STAGES=MAX_B_STAGES,
        B_LAYOUT=layout,
        B_RESIDENT=ring.b_fits and (bool(halo) or weights.diagonal > 0),
        DIAGONAL=weights.diagonal,
        MIXES_GROUPS=mixes_groups,
        HALO=tiles.halo_axes,
        BOXES=boxes,
        SKIPS_PADDING=skips,
        RAGGED=weights.ragged,
        TF32X3=tf32x3,
        K_SPLITS=k.splits,
        PUSHES_SUMS=ring.pushed_bytes > 0,
        CLUSTER_M=cluster_m,
        TMA_STORE=tma_store,
        **table.macros,
        **registers,
    )
    tiling = (  # This is the struct `Tiling` of forward_scheduler.cuh, a line for each of its own.
        *tiles.grid.argument,
        weights.channels,
        *(Divisor(blocks.n_tiles), Divisor(blocks.slab_n_tiles)),
        *(ceil_div(images * image_tiles, cluster_m) * blocks.n_tiles, consumers),
        *(Divisor(images), image_tiles, tuple(axis.source for axis in stencil.axes)),
        *(ring.a, tiles.copies, tiles.copy_pixels * row, ring.a_bytes, tiles.stage_width),
        *(ring.b, int(ring.b_fits)),
        *table.tiling,
    )
    shared_bytes = SWIZZLE_PERIOD + max(ring.nbytes + store_bytes, sums_bytes)
    shape = geometry.shape
    if blocks.tiles_per_block * k.k_tiles * tile_m * max(tile_n, 64) * row >= _LONG_MAINLOOP:
        shared_bytes = max(shared_bytes, shared_bytes_to_spread(grid[0] * grid[1], device))
        if conv.weight.nbytes >= 2 * _SHORT_PREFETCH:
            shape = geometry.shape_prefetching(_SHORT_PREFETCH)
    y_maps = [tiles.result_map(store_row)] if tma_store else []
    args: tuple[Any, ...] = a_map, b_map, *y_maps, *table.maps, geometry.operands, shape, tiling
    launch = Launch(
        kernel, grid, threads, args, shared_bytes, overlap=True, cluster=(cluster_m, k.splits)
    )
    live = tiles.live_share if skips else 1
    computed = grid[0] * blocks.tiles_per_block * tile_m * tile_n
    resolved = ForwardTiling(
        consumers=consumers,
        m64_tiles=m64_tiles,
        tile_n=tile_n,
        row_bytes=row,
        a_stages=ring.a,
        b_stages=ring.b,
        a_stage_bytes=ring.a_bytes,
        a_loads=round(live * k.a_loads),
        k_tiles=round(live * k.k_tiles),
        k_splits=k.splits,
        tiles_per_block=blocks.tiles_per_block,
        phases=ceil_div(geometry.phases * k.splits, k.blocks),
        b_resident=ring.b_fits,
        halo_axes=tiles.halo_axes,
        boxes=boxes,
        cluster_m=cluster_m,
        tma_store=tma_store,
        ragged=weights.ragged,
        n_tiles=blocks.n_tiles,
        busy_percent=round(100 * geometry.m * weights.results / computed),
        skips_padding=skips,
        holds_residual=bool(registers["HOLD_RESIDUAL"]),
    )
    launches = [flip.flip(conv), launch] if weights.flipped else [launch]
    return CostedPlan.of(
        Plan(launches, weights.flipped), MainKernel(conv, launch, resolved, resident)
    )


ALGORITHM = Algorithm(
    plan,
    {
        "consumer_warpgroups": (2, 1, 3, 4),
        "m64_tiles": (1, 2),
        "tile_n": (64, 128, 32, 96, 160, 192, 256),
        "stages": (3, 2, 4, 6, 8),
        "resident": (1, 2, 3),
        "halo": (False, True, "row"),
        "split": (1, 2, 3, 4, 8),
        "boxes": (False, True),
        "cluster_m": (1, 2),
        "tma_store": (False, True),
    },
)

"""The plan for forward.cu, and the configs that are likely to be fast."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from autotune import Algorithm, Config, Device, Launch, Plan, Source, TensorMap, require
from autotune.plugins.conv.algorithms.wgmma_sm90.cost import (
    ForwardTiling,
    forward_costs,
)
from autotune.plugins.conv.algorithms.wgmma_sm90.limits import (
    SWIZZLE_PERIOD,
    registers_per_thread,
    require_wgmma,
    room_for_stages,
    swizzled_bytes,
)
from autotune.plugins.conv.algorithms.wgmma_sm90.pixels import MAX_COPY_PIXELS, PixelGrid, row_bytes
from autotune.plugins.conv.common import split_k
from autotune.plugins.conv.common.cost import CostedPlan, Occupancy
from autotune.plugins.conv.common.geometry import (
    INDEX32_LIMIT,
    Geometry,
    ceil_div,
    geometry_of,
)
from autotune.plugins.conv.problems import Forward

_SOURCE = Source(Path(__file__).with_name("forward.cu"))
_B_STAGES = (12, 8, 6, 5, 4, 3)
_MAX_RESIDENT_K_TILES = 49
_MAX_HALO_TAPS = 49
_MAX_CLUSTER = 8


def plan(
    conv: Forward,
    device: Device,
    teams: int,
    bands: int,
    tile_n: int,
    stages: int,
    resident: int,
    halo: bool,
    split: int,
    operands: tuple[Any, ...] | None = None,
) -> CostedPlan:
    """`teams` is the kernel's CONSUMERS, `bands` its M_BLOCKS, and `stages` its A_STAGES."""
    geometry = geometry_of(conv)
    operands = operands or geometry.operands
    require_wgmma(conv, device)
    require(conv.dtype != "float64", "tensor cores are not used for float64")
    require(conv.out_channels * geometry.itemsize % 64 == 0, "outputs leave 64 bytes at a time")
    require(tile_n == 32 or tile_n < 2 * conv.out_channels, "the tile is wider than the GEMM")
    require(not halo or 1 < conv.taps <= _MAX_HALO_TAPS, "a halo is for a few taps that overlap")
    tf32x3, row = conv.dtype == "float32", row_bytes(conv, conv.in_channels)
    warps = 4 * teams + (4 if tf32x3 else 2)
    other_registers = tile_n // 2 + row // 4 + 32 if tf32x3 else 36
    spare_registers = (
        min(registers_per_thread(warps * resident), 255) - bands * tile_n // 2 - other_registers
    )
    require(spare_registers >= 0, "the accumulators do not fit in registers")
    residual_registers = bands * tile_n * geometry.itemsize // 8
    late_residual = conv.residual and conv.batch_norm

    pixel_grid, tile_m = PixelGrid.over(conv, 2 if halo else 0), 64 * teams * bands
    n_tiles = ceil_div(conv.out_channels, tile_n)
    tiles = ceil_div(pixel_grid.pixels, tile_m) * n_tiles
    require(tiles < INDEX32_LIMIT, "there are too many tiles")
    require(tile_m < max(2 * pixel_grid.pixels, 65), "the tile is taller than the GEMM")

    height, width = geometry.extent if halo else (1, 1)
    a_rows = tile_m + (height - 1) * pixel_grid.width + width - 1
    copies = ceil_div(a_rows, MAX_COPY_PIXELS)
    copy_pixels = 8 * ceil_div(a_rows, 8 * copies)
    require(copies <= 32, "the halo is too large")
    a_stage_bytes = swizzled_bytes(copies * copy_pixels, row)
    all_a_loads = conv.filter_size * geometry.itemsize // row // (conv.taps if halo else 1)
    require(all_a_loads % split == 0, "the K-split does not divide K")
    room = resident * device.multiprocessors
    require(split == 1 or tiles * split <= room, "the device is full without split-K")
    if not tf32x3:
        split = _split_without_drift(geometry, all_a_loads, split)
    a_loads = all_a_loads // split
    k_tiles = a_loads * (conv.taps if halo else 1)
    if split > 1:  # a block then has one tile, and needs no more stages than it has loads
        stages = min(stages, a_loads)
    other_bytes = stages * a_stage_bytes + (tile_m * tile_n * 4 if split > 1 else 0)
    b_stage_bytes = tile_n * row * (2 if tf32x3 else 1)
    table_bytes = geometry.affine_table_bytes(tile_n)
    b_room = room_for_stages(device, resident) - other_bytes - table_bytes
    fitting = min(b_room // b_stage_bytes, k_tiles)
    choices = (k_tiles, *_B_STAGES) if k_tiles <= _MAX_RESIDENT_K_TILES else _B_STAGES
    b_stages = next((count for count in choices if count <= fitting), 0)
    require(b_stages, "the stages do not fit in shared memory")
    b_resident = b_stages == k_tiles
    # With a halo the number of B's stages is an argument, so that a new width needs no compile.
    max_b_stages = max(_B_STAGES) if halo and not b_resident else b_stages

    kernel = geometry.kernel(
        _SOURCE,
        "conv_wgmma",
        CONSUMERS=teams,
        M_BLOCKS=bands,
        TILE_N=tile_n,
        ROW_BYTES=row,
        A_STAGES=stages,
        B_STAGES=max_b_stages,
        B_RESIDENT=b_resident,
        RESIDENT=resident,
        HALO=halo,
        TF32X3=tf32x3,
        K_SPLITS=split,
        HOLD_RESIDUAL=late_residual and residual_registers + 8 <= spare_registers,
    )
    maps = pixel_grid.inputs(operands[0], copy_pixels), _b_map(operands[1], conv, row, tile_n)
    tiling = (*pixel_grid.argument, tiles, copies, copy_pixels * row, a_stage_bytes, b_stages)
    args = *maps, operands, geometry.shape, tiling
    blocks = tiles if split > 1 else min(tiles, max(room // n_tiles, 1) * n_tiles)
    shared_bytes = SWIZZLE_PERIOD + other_bytes + b_stages * b_stage_bytes
    barrier_bytes = 16 * stages + (24 if tf32x3 else 16) * max_b_stages + table_bytes
    require(shared_bytes + barrier_bytes <= device.shared_bytes, "the barriers do not fit as well")
    grid, cluster = (blocks, split), (1, split)
    launch = Launch(kernel, grid, 32 * warps, args, shared_bytes, overlap=True, cluster=cluster)
    resolved = ForwardTiling(
        teams,
        bands,
        tile_n,
        row,
        stages,
        b_stages,
        a_stage_bytes,
        a_loads,
        k_tiles,
        split,
        ceil_div(tiles, max(blocks, 1)),
    )
    occupancy = Occupancy.of(launch, device, resident)
    return CostedPlan.of(Plan([launch]), forward_costs(conv, resolved, occupancy))


def _split_without_drift(geometry: Geometry, a_loads: int, split: int) -> int:
    """The smallest K-split from `split` on that divides K and keeps the accumulators accurate."""
    least = max(split, split_k.min_splits(geometry, 1))
    splits = [count for count in range(least, _MAX_CLUSTER + 1) if a_loads % count == 0]
    require(splits, "K is too long for a cluster's accumulators")
    return splits[0]


def _b_map(name: str, conv: Forward, row: int, tile_n: int) -> TensorMap:
    """B, with the filters permuted so that each lane accumulates consecutive output channels."""
    itemsize = conv.weight.itemsize
    out_vector, filter_bytes = 16 // itemsize, conv.filter_size * itemsize
    quad = (2, 4, out_vector // 2)
    return TensorMap(
        name,
        conv.dtype,
        shape=(conv.filter_size, *quad, conv.out_channels // (4 * out_vector)),
        strides=tuple(filters * filter_bytes for filters in (1, out_vector, 2, 4 * out_vector)),
        box=(row // itemsize, *quad, tile_n // (4 * out_vector)),
        swizzle=row,
    )


ALGORITHM = Algorithm(
    plan,
    {
        "teams": (2, 1, 3, 4),
        "bands": (1, 2),
        "tile_n": (64, 128, 32),
        "stages": (3, 2, 4, 6),
        "resident": (1, 2, 3),
        "halo": (False, True),
        "split": (1, 2, 3, 4, 8),
    },
)


def _likely() -> Iterator[Config]:
    for teams, tile_n in itertools.product((1, 2, 3), (32, 64, 128)):
        tiled = partial(Config, "hopper", teams=teams, tile_n=tile_n)
        for stages, resident in ((4, 1), (6, 1), (3, 2)):
            yield tiled(stages=stages, resident=resident)
        for stages, resident in ((2, 2), (3, 1)):
            yield tiled(halo=True, stages=stages, resident=resident)
        for split in (2, 3, 4, 8) if tile_n < 128 else ():
            yield tiled(stages=4, split=split)
            yield tiled(halo=True, stages=3, split=split)


LIKELY = tuple(_likely())

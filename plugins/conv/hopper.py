"""The forward pass with wgmma and the tensor memory accelerator. See hopper.cu."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

from autotune import Algorithm, Config, Device, Launch, Plan, TensorMap, require
from autotune.plugins.conv.layout import NARROW_LIMIT, ceil_div, layout_of, source
from autotune.plugins.conv.problems import Forward
from autotune.plugins.conv.walk import (
    LONGEST_COPY,
    SWIZZLE_PERIOD,
    Walk,
    buffer_bytes,
    buffer_room,
    require_hopper,
    require_registers,
    row_bytes,
)

_SOURCE = source("hopper.cu")
_WEIGHT_STAGES = (12, 8, 6, 5, 4, 3)
_MOST_STAYING_SLICES = 49
_MOST_HALO_TAPS = 49


def plan(conv: Forward, device: Device, **params: Any) -> Plan:
    return Plan([launch(conv, layout_of(conv).operands, device, **params)])


def launch(
    conv: Forward,
    operands: tuple[Any, ...],
    device: Device,
    teams: int,
    bands: int,
    tile_n: int,
    stages: int,
    resident: int,
    halo: bool,
    split: int,
) -> Launch:
    """The product of the buffers that `operands` names, in the order of conv.cuh's `Operands`."""
    layout = layout_of(conv)
    require_hopper(conv, device)
    require(conv.dtype != "float64", "tensor cores are not used for float64")
    require(conv.out_channels * layout.itemsize % 64 == 0, "outputs leave 64 bytes at a time")
    require(tile_n == 32 or tile_n < 2 * conv.out_channels, "the tile is wider than the product")
    require(not halo or 1 < conv.taps <= _MOST_HALO_TAPS, "a halo is for a few taps that overlap")
    triple, row = conv.dtype == "float32", row_bytes(conv, conv.in_channels)
    warps = 4 * teams + (4 if triple else 2)
    other_registers = tile_n // 2 + row // 4 + 32 if triple else 36
    require_registers(bands * tile_n // 2 + other_registers, warps * resident)

    walk, tile_pixels = Walk.over(conv, 2 if halo else 0), 64 * teams * bands
    column_tiles = ceil_div(conv.out_channels, tile_n)
    tiles = ceil_div(walk.pixels, tile_pixels) * column_tiles
    require(tiles < NARROW_LIMIT, "there are too many tiles")
    require(tile_pixels < max(2 * walk.pixels, 65), "the tile is taller than the product")

    height, width = layout.extent if halo else (1, 1)
    buffered = tile_pixels + (height - 1) * walk.across + width - 1
    copies = ceil_div(buffered, LONGEST_COPY)
    copy_pixels = 8 * ceil_div(buffered, 8 * copies)
    require(copies <= 32, "the halo is too large")
    pixel_bytes = buffer_bytes(copies * copy_pixels, row)
    slices, uneven = divmod(conv.filter_size * layout.itemsize // row, split)
    fetches, cut = divmod(slices, conv.taps if halo else 1)
    require(not uneven and not cut, "the split does not divide the depth")
    room = resident * device.multiprocessors
    require(split == 1 or tiles * split <= room, "the device is full without a split")
    if split > 1:  # a block then has only one tile to fetch for
        stages = min(stages, fetches)
    other_bytes = stages * pixel_bytes + (tile_pixels * tile_n * 4 if split > 1 else 0)
    slice_bytes = tile_n * row * (2 if triple else 1)
    fitting = min((buffer_room(device, resident) - other_bytes) // slice_bytes, slices)
    depths = (slices, *_WEIGHT_STAGES) if slices <= _MOST_STAYING_SLICES else _WEIGHT_STAGES
    weight_stages = next((depth for depth in depths if depth <= fitting), 0)
    require(weight_stages, "the stages do not fit in shared memory")
    staying = weight_stages == slices
    # So that a new image width, and with it a new size of halo, needs no compile.
    ring_stages = max(_WEIGHT_STAGES) if halo and not staying else weight_stages

    kernel = layout.kernel(
        _SOURCE,
        "conv_hopper",
        TEAMS=teams,
        BANDS=bands,
        TILE_N=tile_n,
        ROW_BYTES=row,
        PIXEL_STAGES=stages,
        WEIGHT_STAGES=ring_stages,
        WEIGHTS_STAY=staying,
        RESIDENT=resident,
        HALO=halo,
        TRIPLE=triple,
        SPLIT=split,
    )
    maps = walk.inputs(operands[0], copy_pixels), _weights(operands[1], conv, row, tile_n)
    tiling = (*walk.argument, tiles, copies, copy_pixels * row, pixel_bytes, weight_stages)
    args = *maps, operands, layout.shape, tiling
    blocks = min(tiles, max(room // column_tiles, 1) * column_tiles)
    shared_bytes = SWIZZLE_PERIOD + other_bytes + weight_stages * slice_bytes
    barrier_bytes = 16 * stages + (24 if triple else 16) * ring_stages
    require(shared_bytes + barrier_bytes <= device.shared_bytes, "the barriers do not fit as well")
    grid, cluster = (blocks, split), (1, split)
    return Launch(kernel, grid, 32 * warps, args, shared_bytes, overlap=True, cluster=cluster)


def _weights(name: str, conv: Forward, row: int, tile_n: int) -> TensorMap:
    """Filters in the order that gives each of a quad's four lanes a run of consecutive sums."""
    itemsize = conv.weight.itemsize
    run, filter_bytes = 16 // itemsize, conv.filter_size * itemsize
    quad = (2, 4, run // 2)
    return TensorMap(
        name,
        conv.dtype,
        shape=(conv.filter_size, *quad, conv.out_channels // (4 * run)),
        strides=tuple(filters * filter_bytes for filters in (1, run, 2, 4 * run)),
        box=(row // itemsize, *quad, tile_n // (4 * run)),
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

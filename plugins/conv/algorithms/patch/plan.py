"""The plan for kernel.cu, and the configs that are likely to be fast."""

from pathlib import Path
from typing import Any

from autotune import Algorithm, Config, Device, Launch, Plan, Source, require
from autotune.plugins.common.cost import CostedPlan, MainKernel
from autotune.plugins.conv.algorithms.patch.cost import Tiling
from autotune.plugins.conv.common.geometry import ceil_div, geometry_of, require_tensor_cores
from autotune.plugins.conv.problems import Conv

_SOURCE = Source(Path(__file__).with_name("kernel.cu"))
_MAX_CHANNELS = 64


def plan(
    conv: Conv,
    device: Device,
    pixels: int,
    width: int,
    tile_n: int,
    warps: int,
    waves: int,
    operands: tuple[Any, ...] | None = None,
) -> CostedPlan:
    """Each warp takes `pixels` of a tile, and at most `waves` blocks go to each multiprocessor."""
    require_tensor_cores(conv, device)
    require(len(conv.size) <= 2, "patches have one or two axes")
    require(conv.group_inputs <= _MAX_CHANNELS, "there are too many channels")
    require(tile_n == 16 or tile_n < 2 * conv.group_outputs, "the tile has too many channels")
    geometry = geometry_of(conv)
    accumulators = pixels * tile_n // 32 * (2 if conv.dtype == "float32" else 1)
    require(accumulators <= 128, "the accumulators do not fit in registers")
    width = pixels * warps if geometry.out_size[0] == 1 else width
    tile = pixels * warps // width, width
    tiles_y, tiles_x = map(ceil_div, geometry.out_size, tile)

    words = ceil_div(conv.group_inputs * geometry.itemsize, 4)
    filter_words = tile_n * (ceil_div(conv.taps * words, 8) * 8 + 4)
    rows, columns = geometry.inputs_under(tile)
    patch_words = ceil_div(rows * columns * (words if words % 4 else words | 4), 4) * 4

    tiles = conv.batch * tiles_y * tiles_x
    channel_tiles = conv.groups * ceil_div(conv.group_outputs, tile_n)
    blocks = min(tiles, ceil_div(waves * device.multiprocessors, channel_tiles))
    shared_bytes = 4 * (filter_words + patch_words * (1 if blocks == tiles else 2))
    table_bytes = geometry.affine_table_bytes(tile_n)
    require(shared_bytes + table_bytes <= device.shared_bytes, "the patches exceed shared memory")
    vector = geometry.vector(conv.group_inputs, device)
    resident = (16 if accumulators <= 32 else 12 if accumulators <= 64 else 8) // warps
    kernel = geometry.kernel(
        _SOURCE,
        "conv_patch",
        TILE_HEIGHT=tile[0],
        TILE_WIDTH=tile[1],
        TILE_N=tile_n,
        WARPS=warps,
        VECTOR=vector,
        OUT_VECTOR=min(geometry.vector(conv.group_outputs, device), tile_n // 4),
        TF32X3=conv.dtype == "float32",
        RESIDENT=resident,
    )
    args = (
        operands or geometry.operands,
        geometry.shape,
        geometry.tiles(conv.batch, tiles_y, tiles_x),
    )
    launch = Launch(kernel, (blocks, channel_tiles), 32 * warps, args, shared_bytes, overlap=True)
    tiling = Tiling(*tile, tile_n, vector, ceil_div(tiles, max(blocks, 1)))
    return CostedPlan.of(Plan([launch]), MainKernel(conv, launch, tiling, resident))


ALGORITHM = Algorithm(
    plan,
    {
        "pixels": (32, 16, 64),
        "width": (8, 16, 32),
        "tile_n": (32, 64, 16),
        "warps": (4, 8, 2),
        "waves": (4, 2, 1, 3, 8),
    },
)
LIKELY = tuple(
    Config("patch", pixels=pixels, tile_n=tile_n, warps=warps, waves=waves)
    for pixels, warps, waves in ((32, 4, 4), (16, 4, 4), (16, 8, 2))
    for tile_n in (64, 32, 16)
)

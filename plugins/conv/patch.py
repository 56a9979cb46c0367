"""The few-channel algorithm, which keeps whole filters in shared memory. See patch.cu."""

from typing import Any

from autotune import Algorithm, Config, Device, Launch, Plan, require
from autotune.plugins.conv.layout import ceil_div, layout_of, require_tensor_cores, source
from autotune.plugins.conv.problems import Conv

_SOURCE = source("patch.cu")
_MOST_CHANNELS = 64


def plan(conv: Conv, device: Device, **params: Any) -> Plan:
    return Plan([launch(conv, layout_of(conv).operands, device, **params)])


def launch(
    conv: Conv,
    operands: tuple[Any, ...],
    device: Device,
    pixels: int,
    width: int,
    tile_n: int,
    warps: int,
    waves: int,
) -> Launch:
    """Each warp takes `pixels` of a tile, and at most `waves` blocks go to each multiprocessor."""
    require_tensor_cores(conv, device)
    require(len(conv.size) <= 2, "patches have one or two axes")
    require(conv.group_inputs <= _MOST_CHANNELS, "there are too many channels")
    require(tile_n == 16 or tile_n < 2 * conv.group_outputs, "the tile has too many channels")
    layout = layout_of(conv)
    sums = pixels * tile_n // 32 * (2 if conv.dtype == "float32" else 1)
    require(sums <= 128, "the sums do not fit in registers")
    width = pixels * warps if layout.out_size[0] == 1 else width
    tile = pixels * warps // width, width
    down, across = map(ceil_div, layout.out_size, tile)

    words = ceil_div(conv.group_inputs * layout.itemsize, 4)
    filter_words = tile_n * (ceil_div(conv.taps * words, 8) * 8 + 4)
    rows, columns = layout.inputs_under(tile)
    patch_words = ceil_div(rows * columns * (words if words % 4 else words | 4), 4) * 4

    tiles = conv.batch * down * across
    channel_tiles = conv.groups * ceil_div(conv.group_outputs, tile_n)
    blocks = min(tiles, ceil_div(waves * device.multiprocessors, channel_tiles))
    shared_bytes = 4 * (filter_words + patch_words * (1 if blocks == tiles else 2))
    kernel = layout.kernel(
        _SOURCE,
        "conv_patch",
        TILE_HEIGHT=tile[0],
        TILE_WIDTH=tile[1],
        TILE_N=tile_n,
        WARPS=warps,
        VECTOR=layout.vector(conv.group_inputs, device),
        OUT_VECTOR=min(layout.vector(conv.group_outputs, device), tile_n // 4),
        TRIPLE=conv.dtype == "float32",
        RESIDENT=(16 if sums <= 32 else 12 if sums <= 64 else 8) // warps,
    )
    args = operands, layout.shape, layout.tiles(conv.batch, down, across)
    return Launch(kernel, (blocks, channel_tiles), 32 * warps, args, shared_bytes, overlap=True)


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

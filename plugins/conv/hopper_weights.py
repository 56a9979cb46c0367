"""The weight gradient with wgmma and the tensor memory accelerator. See hopper_weights.cu."""

from autotune import Algorithm, Config, Device, Launch, Plan, require
from autotune.plugins.conv.layout import ceil_div, layout_of, source
from autotune.plugins.conv.problems import WeightGradient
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

_SOURCE = source("hopper_weights.cu")
_TEAM_COLUMNS = (32, 48, 64, 96, 128, 192)  # those that wgmma.cuh has
_MOST_STAGES = 8
_MOST_TILES = 2**16 - 1
_SPACE = {
    "down": (1, 2, 4),
    "across": (1, 2, 3),
    "pieces": (3, 2, 1),
    "halo": (False, True),
    "pixels": (64, 128),
    "cluster": (2, 1, 4, 8),
    "fill": (100, 90, 50),
}


def plan(
    conv: WeightGradient,
    device: Device,
    down: int,
    across: int,
    pieces: int,
    halo: bool,
    pixels: int,
    cluster: int,
    fill: int,
) -> Plan:
    """The depth is split among waves of as many blocks as `fill` percent of the multiprocessors."""
    layout = layout_of(conv)
    require_hopper(conv, device)
    require(conv.batch, "a tensor map cannot be empty")
    require(layout.itemsize == 2, "wgmma transposes only 16-bit floats")
    grad_row, row = row_bytes(conv, conv.out_channels), row_bytes(conv, conv.in_channels)
    require(grad_row >= 32, "gradients come 32 bytes at a time")
    teams, rows, columns = down * across, grad_row // 2, pieces * row // 2
    require(columns in _TEAM_COLUMNS, "there is no product of that width")
    require(teams <= 4, "there are too many teams")
    require_registers(columns // 2 + 28, 4 * teams + 1)
    require(not halo or 1 < pieces == conv.kernel_size[-1], "a halo is for a row of taps")
    row_tiles, rows_left = divmod(conv.out_channels, down * rows)
    column_tiles, columns_left = divmod(conv.filter_size, across * columns)
    require(rows_left == columns_left == 0, "the tile does not divide the product")
    tiles = row_tiles * column_tiles
    require(tiles <= _MOST_TILES, "there are too many tiles")

    walk = Walk.over(conv, 1 if halo else 0)
    slices = ceil_div(walk.pixels, pixels)
    blocks = min(device.multiprocessors * fill // 100 // tiles, slices)
    require(cluster <= max(blocks, 1), "the device is full without a cluster of that size")
    splits = max(blocks // cluster, 1)
    splits *= layout.least_split(splits * cluster)
    require(fill == 100 or blocks > 0, "the device is full without a split")

    copy_pixels = pixels + (conv.extent[-1] - 1 if halo else 0)
    require(copy_pixels <= LONGEST_COPY, "the halo is too large")
    copies = across * (1 if halo else pieces)
    stage_bytes = down * pixels * grad_row + copies * buffer_bytes(copy_pixels, row)
    stages = min(buffer_room(device) // stage_bytes, _MOST_STAGES)
    require(stages >= 3, "the stages do not fit in shared memory")

    kernel = layout.kernel(
        _SOURCE,
        "conv_hopper_weights",
        DOWN=down,
        ACROSS=across,
        PIECES=pieces,
        HALO=halo,
        PIXELS=pixels,
        COPY_PIXELS=copy_pixels,
        GRAD_BYTES=grad_row,
        ROW_BYTES=row,
        STAGES=stages,
        CLUSTER=cluster,
        MERGED=splits > 1,
    )
    maps = walk.outputs("grad", pixels), walk.inputs("x", copy_pixels)
    args = *maps, *layout.product_args(splits > 1), walk.argument
    shared_bytes = max(SWIZZLE_PERIOD + stages * stage_bytes, teams * rows * (columns + 8) * 4)
    grid, threads = (cluster, tiles, splits), 128 * teams + 32
    launch = Launch(
        kernel, grid, threads, args, shared_bytes, overlap=True, cluster=(cluster, 1, 1)
    )
    return layout.merged(launch, splits, device) if splits > 1 else Plan([launch])


ALGORITHM = Algorithm(plan, _SPACE)
LIKELY = tuple(
    Config("hopper", down=down, across=across, pieces=pieces, halo=halo, cluster=cluster, fill=fill)
    for down, across in ((1, 1), (2, 1), (1, 3))
    for pieces, halo in ((3, True), (3, False), (2, False), (1, False))
    for cluster, fill in ((1, 100), (2, 100), (1, 50))
)

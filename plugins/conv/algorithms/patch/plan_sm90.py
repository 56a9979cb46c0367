"""The plan for kernel_sm90.cu, and the configs that are likely to be fast."""

import math
from pathlib import Path
from typing import Any

from autotune import Algorithm, Config, Device, Launch, Plan, Source, require
from autotune.plugins.common.cost import CostedPlan, MainKernel
from autotune.plugins.common.sm90 import registers_per_thread
from autotune.plugins.conv.algorithms.patch.cost import TilingSm90
from autotune.plugins.conv.common.geometry import INDEX32_LIMIT, ceil_div, geometry_of
from autotune.plugins.conv.problems import Conv

_SOURCE = Source(Path(__file__).with_name("kernel_sm90.cu"))
_TILE_HEIGHT = 8
_MAX_STEP_CHUNKS = 4
_MAX_K_CHUNKS = 128  # all unrolled
_OTHER_REGISTERS = 32


def plan(
    conv: Conv,
    device: Device,
    width: int,
    tile_n: int,
    warpgroups: int,
    resident: int,
    operands: tuple[Any, ...] | None = None,
) -> CostedPlan:
    """Each warpgroup takes tiles of 8 by `width` pixels."""
    geometry = geometry_of(conv)
    require(device.capability == 90, "wgmma needs sm_90")
    require(geometry.itemsize == 2, "it is for 16-bit floats")
    require(len(conv.size) > 1 and conv.groups == 1, "it is for one group over two or three axes")
    require(conv.dilation[-1] == 1, "a row of the window must be contiguous")
    require(tile_n <= 32 or tile_n < 2 * conv.out_channels, "the tile has too many channels")
    row_length = (conv.padded_size[-1] + width * conv.stride[-1]) * conv.in_channels
    require(max(row_length, geometry.m) < INDEX32_LIMIT, "the image is too large")
    step_chunks = ceil_div(min(conv.stride[-1], conv.kernel_size[-1]) * conv.in_channels, 8)
    window_steps = ceil_div(conv.kernel_size[-1], conv.stride[-1])
    k_chunks = math.prod(conv.kernel_size[:-1]) * window_steps * step_chunks
    require(step_chunks <= _MAX_STEP_CHUNKS, "there are too many channels")
    require(k_chunks <= _MAX_K_CHUNKS, "the window is too large")

    height = (_TILE_HEIGHT - 1) * conv.stride[-2] + conv.extent[-2]
    rows, steps = math.prod(conv.kernel_size[:-2]) * height, width + window_steps - 1
    vector = geometry.vector(conv.in_channels, device)
    thread_chunks = ceil_div(rows * steps * step_chunks, 128)
    registers = width * tile_n // 16 + thread_chunks * max(8 // vector, 4) + _OTHER_REGISTERS
    available = min(registers_per_thread(4 * warpgroups * resident), 255)
    require(registers <= available, "the accumulators and the patch do not fit in registers")
    # Eight lanes store at once, and each chunk of a step should start in other banks.
    pitch = steps + (step_chunks > 1) * ((ceil_div(8, step_chunks) - steps) % 8)
    k_steps = ceil_div(k_chunks, 2)
    shared_bytes = 32 * k_steps * tile_n + 2 * warpgroups * 16 * rows * step_chunks * pitch
    table_bytes = geometry.affine_table_bytes(tile_n)
    require(shared_bytes + table_bytes <= device.shared_bytes, "the patches exceed shared memory")

    tiles_y, tiles_x = map(ceil_div, conv.out_size[-2:], (_TILE_HEIGHT, width))
    planes = conv.batch * math.prod(conv.out_size[:-2])
    tiles, channel_tiles = planes * tiles_y * tiles_x, ceil_div(conv.out_channels, tile_n)
    blocks = min(tiles, max(resident * device.multiprocessors // channel_tiles, 1))
    kernel = geometry.kernel(
        _SOURCE,
        "conv_patch_wgmma",
        TILE_HEIGHT=_TILE_HEIGHT,
        TILE_WIDTH=width,
        TILE_N=tile_n,
        WARPGROUPS=warpgroups,
        PITCH=pitch,
        VECTOR=vector,
        OUT_VECTOR=min(geometry.vector(conv.out_channels, device), tile_n // 4),
        RESIDENT=resident,
    )
    args = operands or geometry.operands, geometry.shape, geometry.tiles(planes, tiles_y, tiles_x)
    launch = Launch(
        kernel, (blocks, channel_tiles), 128 * warpgroups, args, shared_bytes, overlap=True
    )
    tiles_per_block = ceil_div(tiles, max(blocks, 1))
    tiling = TilingSm90(width, tile_n, warpgroups, k_steps, thread_chunks, vector, tiles_per_block)
    return CostedPlan.of(Plan([launch]), MainKernel(conv, launch, tiling, resident))


ALGORITHM = Algorithm(
    plan,
    {
        "width": (8, 16),
        "tile_n": (32, 64, 16, 96, 128),
        "warpgroups": (4, 2, 1, 3, 6, 8),
        "resident": (1, 2, 3, 4),
    },
)
LIKELY = tuple(
    Config("hopper_patch", width=width, tile_n=tile_n, warpgroups=warpgroups, resident=resident)
    for width, warpgroups, resident in (
        (8, 4, 1),
        (8, 6, 1),
        (8, 8, 1),
        (16, 3, 1),
        (16, 4, 1),
        (8, 2, 2),
    )
    for tile_n in (16, 32, 64, 96)
)

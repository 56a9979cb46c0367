"""The plan for weight_gradient.cu, and the configs that are likely to be fast."""

import math
from pathlib import Path

from autotune import Algorithm, Config, Device, Divisor, Launch, Plan, Source, require
from autotune.plugins.common import split_k
from autotune.plugins.common.cost import CostedPlan, MainKernel, multiprocessor_shared_bytes
from autotune.plugins.conv.algorithms.patch.cost import WeightGradientTiling
from autotune.plugins.conv.common.geometry import (
    INDEX32_LIMIT,
    ceil_div,
    geometry_of,
    require_tensor_cores,
)
from autotune.plugins.conv.problems import THIN_CHANNELS, WeightGradient

_SOURCE = Source(Path(__file__).with_name("weight_gradient.cu"))
_WARPS, _STAGES = 8, 3
_OTHER_REGISTERS = 40
_BANKS = 32


def plan(
    conv: WeightGradient,
    device: Device,
    tile_m: int,
    pixels: int,
    width: int,
    warps_n: int,
    resident: int,
) -> Plan:
    """A tile has that many `pixels`, and a K-tile is two of them."""
    require_tensor_cores(conv, device)
    geometry, swap = geometry_of(conv), conv.out_channels < conv.in_channels
    thin, wide = sorted((conv.in_channels, conv.out_channels))
    require(geometry.itemsize == 2 and conv.groups == 1, "it is for one group of 16-bit floats")
    require(thin <= THIN_CHANNELS, "there are too many channels")
    require(not swap or max(conv.stride) == 1, "a thin gradient needs a stride of 1")
    require(tile_m == 16 or tile_m < 2 * wide, "the tile has too many channels")
    require(conv.batch, "there are no pixels")
    warp_n, threads = 8 * ceil_div(conv.taps * thin, 8 * warps_n), 32 * _WARPS
    require(warps_n == 1 or 8 * warps_n < conv.taps * thin, "there are too many warps along N")
    size = geometry.in_size if swap else geometry.out_size
    width = pixels if size[-2] == 1 else width
    tile = pixels // width, width
    tiles_y, tiles_x = map(ceil_div, size[-2:], tile)
    planes = conv.batch * math.prod(size[:-2])
    k_tiles = ceil_div(planes * tiles_y * tiles_x, 2)
    require(4 * k_tiles * pixels < INDEX32_LIMIT, "there are too many pixels")

    *_, height, columns = geometry.inputs_under((1, *tile)[-len(size) :])
    depth, kernel_y, kernel_x = (1, *geometry.kernel_size)[-3:]
    # Eight columns of N under four pixels may span two rows of the patch, but no bank twice.
    row_pitch = _in_bank(columns * thin, (kernel_x + 3 * conv.stride[-1]) * thin)
    plane_pitch = _in_bank(height * row_pitch, kernel_y * row_pitch)
    b_vector = min(geometry.vector(thin, device), 4)
    row_vectors = columns * thin // b_vector
    passes = ceil_div(depth * height, max(threads // row_vectors, 1))
    held = passes * ceil_div(row_vectors, threads) * max(b_vector, 2)
    registers = tile_m * warp_n // 32 + warp_n // 4 + held + _OTHER_REGISTERS
    require(registers <= 256 // resident, "the accumulators and the patch do not fit in registers")
    shared_bytes = max(
        _STAGES * 4 * pixels * tile_m + 8 * depth * plane_pitch,
        64 * _WARPS // warps_n * (warps_n * warp_n | 8),
    )
    fits = resident * (shared_bytes + 1024) <= multiprocessor_shared_bytes(device)
    require(fits, "the stages do not fit in shared memory")

    m_tiles = ceil_div(wide, tile_m)
    splits = max(resident * device.multiprocessors // m_tiles, 1)
    most_k_tiles = split_k.MAX_ACCUMULATED * _WARPS // warps_n // (2 * pixels)
    block_k_tiles = min(ceil_div(k_tiles, splits), most_k_tiles)
    splits = ceil_div(k_tiles, block_k_tiles)
    a_vector = geometry.vector(wide, device)
    require(2 * pixels * tile_m <= 32 * a_vector * threads, "a thread has too many copies")
    kernel = geometry.kernel(
        _SOURCE,
        "conv_patch_weight_gradient",
        SWAP=swap,
        TILE_HEIGHT=tile[0],
        TILE_WIDTH=width,
        TILE_M=tile_m,
        WARPS_N=warps_n,
        WARPS_K=_WARPS // warps_n,
        STAGES=_STAGES,
        ROW_PITCH=row_pitch,
        PLANE_PITCH=plane_pitch,
        A_VECTOR=a_vector,
        B_VECTOR=b_vector,
        RESIDENT=resident,
    )
    operands, shape, partials = split_k.kernel_args(geometry, splits)
    shape = (*shape[:2], tuple(map(Divisor, size)), *shape[3:])  # The grid is that of A.
    args = operands, shape, partials, geometry.tiles(planes, tiles_y, tiles_x)
    launch = Launch(kernel, (m_tiles, 1, splits), threads, args, shared_bytes, overlap=True)
    tiling = WeightGradientTiling(
        tile_m, warp_n, warps_n, *tile, a_vector, 2 * held // max(b_vector, 2), block_k_tiles
    )
    return CostedPlan.of(
        split_k.with_reduction(geometry, device, launch, splits),
        MainKernel(conv, launch, tiling, resident),
    )


def _in_bank(words: int, bank: int) -> int:
    """The least pitch for so many words that moves on by that many banks."""
    return words + (bank - words) % _BANKS


ALGORITHM = Algorithm(
    plan,
    {
        "tile_m": (32, 64, 16),
        "pixels": (128, 64),
        "width": (16, 32),
        "warps_n": (1, 2, 4, 8),
        "resident": (2, 1, 3),
    },
)
LIKELY = tuple(
    Config("patch", tile_m=tile_m, pixels=pixels, width=width, warps_n=warps_n, resident=resident)
    for tile_m in (16, 32, 64)
    for pixels, width in ((128, 32), (128, 16), (64, 16))
    for warps_n in (1, 2, 4, 8)
    for resident in (1, 2)
)

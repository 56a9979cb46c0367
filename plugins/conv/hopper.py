"""The forward pass with wgmma and the tensor memory accelerator. See hopper.cu."""

import math
from collections.abc import Iterator
from typing import Any

from autotune import Algorithm, Config, Device, Divisor, Launch, Plan, TensorMap, require
from autotune.plugins.conv.layout import NARROW_LIMIT, Layout, ceil_div, layout_of, source
from autotune.plugins.conv.problems import Forward

_SOURCE = source("hopper.cu")
_SWIZZLE_PERIOD = 1024
_BLOCK_OVERHEAD = 3 * 1024  # shared memory for barriers, for alignment and for the driver
_LONGEST_COPY = 256  # pixels
_WEIGHT_STAGES = (12, 8, 6, 5, 4, 3)  # few values, so that most new image sizes need no compile
_MOST_STAYING_SLICES = 49
_REGISTERS_A_SCHEDULER = 512  # for each lane
_OTHER_REGISTERS = 36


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
) -> Launch:
    """The product of the buffers that `operands` names, in the order of conv.cuh's `Operands`."""
    layout = layout_of(conv)
    _require_suitable(conv, layout, device)
    warps = 4 * teams + 2
    registers = _REGISTERS_A_SCHEDULER // ceil_div(warps * resident, 4)
    require(bands * tile_n // 2 + _OTHER_REGISTERS <= registers, "the sums do not fit in registers")
    require(tile_n == 32 or tile_n < 2 * conv.out_channels, "the tile is wider than the product")

    (down, across), beyond = _halo_walk(conv, layout) if halo else (layout.out_size, 0)
    pixels, tile_pixels = conv.batch * down * across, 64 * teams * bands
    column_tiles = ceil_div(conv.out_channels, tile_n)
    tiles = ceil_div(pixels, tile_pixels) * column_tiles
    require(max(pixels, tiles) < NARROW_LIMIT, "there are too many pixels")
    require(tile_pixels == 64 or tile_pixels < 2 * pixels, "the tile is taller than the product")

    row_bytes = math.gcd(conv.in_channels * layout.itemsize, 128)
    copies = ceil_div(tile_pixels + beyond, _LONGEST_COPY)
    copy_pixels = 8 * ceil_div(tile_pixels + beyond, 8 * copies)
    require(copies <= 32, "the halo is too large")
    buffer_bytes = _SWIZZLE_PERIOD * ceil_div(copies * copy_pixels * row_bytes, _SWIZZLE_PERIOD)
    room = (device.shared_bytes + 1024) // resident - _BLOCK_OVERHEAD - stages * buffer_bytes
    slices, slice_bytes = conv.filter_size * layout.itemsize // row_bytes, tile_n * row_bytes
    depths = (slices, *_WEIGHT_STAGES) if slices <= _MOST_STAYING_SLICES else _WEIGHT_STAGES
    weight_stages = next(
        (depth for depth in depths if depth <= min(room // slice_bytes, slices)), 0
    )
    require(weight_stages, "the stages do not fit in shared memory")

    kernel = layout.kernel(
        _SOURCE,
        "conv_hopper",
        BFLOAT=conv.dtype == "bfloat16",
        TEAMS=teams,
        BANDS=bands,
        TILE_N=tile_n,
        ROW_BYTES=row_bytes,
        PIXEL_STAGES=stages,
        WEIGHT_STAGES=weight_stages,
        RESIDENT=resident,
        HALO=halo,
    )
    images = _images(operands[0], conv, layout, (down, across), row_bytes, copy_pixels)
    buffers = copies, copy_pixels * row_bytes, buffer_bytes
    walk = (Divisor(across), Divisor(down), pixels, tiles, *buffers)
    weights = _weights(operands[1], conv, layout, row_bytes, tile_n)
    args = images, weights, operands, layout.shape, walk
    blocks = min(tiles, max(resident * device.multiprocessors // column_tiles, 1) * column_tiles)
    shared_bytes = _SWIZZLE_PERIOD + stages * buffer_bytes + weight_stages * slice_bytes
    return Launch(kernel, blocks, 32 * warps, args, shared_bytes, overlap=True)


def default(conv: Forward, device: Device) -> Iterator[Config]:
    """Nothing for a product too small to fill the device, which needs its depth split."""
    tiles = layout_of(conv).rows // 128 * ceil_div(conv.out_channels, 64)
    if 2 * tiles < device.multiprocessors:
        return
    narrow = 64 if conv.out_channels > 32 else 32
    wide = 128 if conv.out_channels > 64 and tiles > device.multiprocessors else narrow
    if conv.in_channels <= 64:
        yield Config("hopper", teams=2, tile_n=narrow, stages=4, halo=True)
    yield Config("hopper", teams=2, tile_n=wide, stages=2, resident=2, halo=True)
    yield Config("hopper", teams=3, tile_n=wide, stages=6)
    yield Config("hopper", teams=2, tile_n=wide, stages=6)


def _require_suitable(conv: Forward, layout: Layout, device: Device) -> None:
    require(device.capability == 90, "wgmma needs sm_90")
    require(conv.dtype in ("float16", "bfloat16", "tf32"), "wgmma takes 16-bit floats and TF32")
    require(len(layout.in_size) == 2 and conv.groups == 1, "there are groups, or three axes")
    require(device.alignment >= 16, "tensor maps need 16-byte alignment")
    require(conv.in_channels * layout.itemsize % 32 == 0, "input channels come 32 bytes at a time")
    require(conv.out_channels * layout.itemsize % 64 == 0, "outputs leave 64 bytes at a time")
    reach = max(*conv.extent, *map(sum, zip(conv.padding, conv.end_padding, strict=True)))
    require(reach < 128 and max(conv.stride) <= 8, "the window is too large for a tensor map")


def _halo_walk(conv: Forward, layout: Layout) -> tuple[tuple[int, ...], int]:
    """The padded image's size, and how many pixels past a tile its last tap reads."""
    require(max(conv.stride) == 1 and 1 < conv.taps <= 49, "a halo needs overlap at stride 1")
    pairs = zip(conv.padded_size, conv.padding, strict=True)
    down, across = (1, *(padded - shared for padded, shared in pairs))[-2:]
    require(layout.out_size[0] <= down and layout.out_size[1] <= across, "the padding is too wide")
    height, width = (1, *conv.extent)[-2:]
    return (down, across), (height - 1) * across + width - 1


def _images(
    name: str, conv: Forward, layout: Layout, walked: tuple[int, int], row_bytes: int, pixels: int
) -> TensorMap:
    height, width = layout.in_size
    pixel_bytes = conv.in_channels * layout.itemsize
    first = tuple(-padding for padding in (0, *conv.padding)[-2:])
    axes = zip(first, walked, layout.stride, layout.in_size, strict=True)
    last = tuple(start + (count - 1) * stride - (size - 1) for start, count, stride, size in axes)
    require(min(last) >= -128, "the window is too large for a tensor map")
    return TensorMap(
        name,
        conv.dtype,
        shape=(conv.in_channels, width, height, conv.batch),
        strides=(pixel_bytes, width * pixel_bytes, height * width * pixel_bytes),
        box=(row_bytes // layout.itemsize, pixels),
        swizzle=row_bytes,
        steps=(1, *layout.stride[::-1], 1),
        corners=(first[::-1], last[::-1]),
    )


def _weights(name: str, conv: Forward, layout: Layout, row_bytes: int, tile_n: int) -> TensorMap:
    """Filters in the order that gives each of a quad's four lanes a run of consecutive sums."""
    run, filter_bytes = 16 // layout.itemsize, conv.filter_size * layout.itemsize
    quad = (2, 4, run // 2)
    return TensorMap(
        name,
        conv.dtype,
        shape=(conv.filter_size, *quad, conv.out_channels // (4 * run)),
        strides=tuple(filters * filter_bytes for filters in (1, run, 2, 4 * run)),
        box=(row_bytes // layout.itemsize, *quad, tile_n // (4 * run)),
        swizzle=row_bytes,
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
    },
)

"""The plan for forward.cu, and the configs that are likely to be fast."""

import operator
from pathlib import Path

from autotune import Algorithm, Config, Device, Launch, Plan, Source, require
from autotune.plugins.common.cost import CostedPlan, MainKernel
from autotune.plugins.conv.algorithms.depthwise.cost import Tiling
from autotune.plugins.conv.common.geometry import INDEX32_LIMIT, Geometry, ceil_div, geometry_of
from autotune.plugins.conv.problems import Conv, Forward

_SOURCE = Source(Path(__file__).with_name("forward.cu"))
_MAX_REGISTERS = 176  # for filters and accumulators
_MAX_MULTIPLY_ADDS = 3200  # for each thread, all unrolled
_LONGEST_PATCH = 2**14
_BANK_BYTES = 128


def plan(
    conv: Conv,
    device: Device,
    vector: int,
    rows: int,
    columns: int,
    depth: int,
    across: int,
    threads: int,
) -> Plan:
    """A block has at most `depth` bytes of each pixel, and at most `threads` threads."""
    require(conv.is_depthwise and len(conv.size) <= 2, "it is not depthwise over one or two axes")
    require(conv.dtype != "float64", "float64 takes too many registers")
    forward = isinstance(conv, Forward)
    geometry = geometry_of(conv)
    phases_y, phases_x = (1, 1) if forward else geometry.stride
    dense = phases_y == phases_x == 1 or max(conv.dilation) == 1
    require(dense, "a data gradient has both a stride and a dilation")
    require(rows % phases_y == columns % phases_x == 0, "a thread's tile is not whole strides")
    copy_vector = geometry.vector(conv.in_channels, device)
    require(copy_vector % vector == 0, "the vector does not suit the channels or the alignment")
    require(vector >= min(copy_vector, 2) or conv.taps > 25, "the vector is needlessly narrow")
    steps = map(operator.floordiv, geometry.stride, geometry.gcd)
    step_y, step_x = steps if forward else (1, 1)
    live_rows = min(rows, ceil_div(geometry.kernel_size[0], step_y))
    registers = vector * (conv.taps + live_rows * columns)
    require(registers <= _MAX_REGISTERS, "the filters and accumulators do not fit in registers")
    multiply_adds = vector * conv.taps * rows * columns // (phases_y * phases_x)
    require(multiply_adds <= _MAX_MULTIPLY_ADDS, "there is too much to unroll")
    require(max(step_y, step_x) <= 4, "the stride leaves nothing to reuse")

    gaps = [d // gcd for d, gcd in zip(geometry.dilation, geometry.gcd, strict=True)]
    written = geometry.out_size if forward else geometry.in_size
    require(all(map(operator.le, gaps, written)), "the dilation is longer than the output")
    reach = max(conv.padded_size) + _LONGEST_PATCH * max(conv.dilation)
    require(reach < INDEX32_LIMIT, "a block's coordinates could overflow")
    height, width = map(ceil_div, written, gaps)
    channels = _block_channels(geometry, conv.in_channels, depth)
    threads_c = channels // vector
    if height == 1:
        rows, across = phases_y, max(threads // threads_c, 1)
    threads_y = _even_tile(ceil_div(height, rows), threads // (threads_c * across))
    require(threads_y, "one row of the block has too many threads")
    tiles_y = gaps[0] * ceil_div(height, threads_y * rows)
    tiles_x = gaps[1] * ceil_div(width, across * columns)

    pitch = channels * geometry.itemsize
    advance = columns * step_x // phases_x
    skew = (1 - advance) * pitch % _BANK_BYTES if pitch < _BANK_BYTES * vector // 2 else 0
    patch_rows = ((threads_y * rows - 1) * step_y + geometry.kernel_size[0] - 1) // phases_y + 1
    patch_columns = ((across * columns - 1) * step_x + geometry.kernel_size[1] - 1) // phases_x + 1
    patch_bytes = patch_rows * (patch_columns * pitch + patch_columns // advance * skew)
    block = threads_c * threads_y * across
    resident = max(512 // threads, 1) if registers <= 96 else 1
    kernel = geometry.kernel(
        _SOURCE,
        "conv_depthwise",
        VECTOR=vector,
        ROWS=rows,
        COLUMNS=columns,
        CHANNELS=channels,
        THREADS_Y=threads_y,
        THREADS_X=across,
        COPY_VECTOR=copy_vector,
        SKEW=skew // geometry.itemsize,
        RESIDENT=resident,
    )
    blocks = conv.batch * tiles_y * tiles_x * ceil_div(conv.in_channels, channels)
    args = geometry.operands, geometry.shape, geometry.tiles(conv.batch, tiles_y, tiles_x)
    shared_bytes = patch_bytes + conv.taps * (channels + 4) * 4
    launch = Launch(kernel, blocks, block, args, shared_bytes, overlap=True)
    tiling = Tiling(vector, rows, columns, channels, threads_y, across)
    return CostedPlan.of(Plan([launch]), MainKernel(conv, launch, tiling, resident))


def _block_channels(geometry: Geometry, channels: int, depth: int) -> int:
    """A block's channels: whole sectors within `depth` bytes, with the least waste at the end."""
    most, unit = depth // geometry.itemsize, 32 // geometry.itemsize
    if channels <= most:
        return channels + -channels % (unit // 2)
    counts = range(most, most // 2, -unit)
    return min(counts, key=lambda count: ceil_div(channels, count) * count)


def _even_tile(count: int, most: int) -> int:
    """The smallest tile that covers `count` in as few tiles as one of size `most` does."""
    return most and ceil_div(count, ceil_div(count, most))


ALGORITHM = Algorithm(
    plan,
    {
        "vector": (4, 2, 1),
        "rows": (4, 2, 6, 7, 8, 12),
        "columns": (2, 1, 3, 4),
        "depth": (128, 64, 256),
        "across": (4, 2, 6, 7, 8),
        "threads": (128, 256),
    },
)
# These have few threads along y, because a short image lowers that count and so needs a new kernel.
LIKELY = tuple(
    Config("depthwise", **dict(zip(ALGORITHM.space, values, strict=True)))
    for values in (
        (2, 4, 2, 128, 4, 128),
        (2, 2, 2, 128, 8, 128),
        (2, 6, 2, 64, 8, 128),
        (2, 6, 3, 128, 4, 256),
        (2, 4, 2, 64, 4, 128),
        (2, 6, 2, 64, 8, 256),
        (2, 2, 1, 64, 4, 128),
        (1, 4, 2, 128, 4, 128),
        (2, 7, 2, 64, 7, 256),
        (2, 7, 2, 128, 7, 256),
        (2, 7, 1, 128, 7, 256),
        (2, 7, 2, 128, 4, 128),
        (2, 7, 4, 64, 7, 128),
        (1, 7, 4, 64, 7, 256),
        (4, 7, 2, 128, 7, 128),
        (4, 4, 2, 128, 7, 128),
        (4, 4, 4, 128, 4, 128),
    )
)

"""The depthwise algorithm, which reuses inputs in registers. See depthwise.cu."""

import operator

from autotune import Algorithm, Config, Device, Launch, Plan, require
from autotune.plugins.conv.layout import NARROW_LIMIT, Layout, ceil_div, layout_of, source
from autotune.plugins.conv.problems import Conv, Forward

_SOURCE = source("depthwise.cu")
_MOST_REGISTERS = 176  # for filters and sums
_MOST_PRODUCTS = 3200  # all of a thread's are unrolled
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
    require(forward or max(conv.stride) == 1, "the gradient of a stride is not a convolution")
    layout = layout_of(conv)
    copy_vector = layout.vector(conv.in_channels, device)
    require(copy_vector % vector == 0, "the vector does not suit the channels or the alignment")
    require(vector >= min(copy_vector, 2) or conv.taps > 25, "the vector is needlessly narrow")
    step_y, step_x = (s // common for s, common in zip(layout.stride, layout.common, strict=True))
    live_rows = min(rows, ceil_div(layout.kernel_size[0], step_y))
    registers = vector * (conv.taps + live_rows * columns)
    require(registers <= _MOST_REGISTERS, "the filters and sums do not fit in registers")
    require(vector * conv.taps * rows * columns <= _MOST_PRODUCTS, "there is too much to unroll")
    require(max(step_y, step_x) <= 4, "the stride leaves nothing to reuse")

    gaps = [d // common for d, common in zip(layout.dilation, layout.common, strict=True)]
    written = layout.out_size if forward else layout.in_size
    require(all(map(operator.le, gaps, written)), "the dilation is longer than the output")
    reach = max(conv.padded_size) + _LONGEST_PATCH * max(conv.dilation)
    require(reach < NARROW_LIMIT, "a block's coordinates could overflow")
    height, width = map(ceil_div, written, gaps)
    channels = _block_channels(layout, conv.in_channels, depth)
    lanes = channels // vector
    if height == 1:
        rows, across = 1, max(threads // lanes, 1)
    down = _even_share(ceil_div(height, rows), threads // (lanes * across))
    require(down, "one row of the block has too many threads")
    tiles_y = gaps[0] * ceil_div(height, down * rows)
    tiles_x = gaps[1] * ceil_div(width, across * columns)

    pitch = channels * layout.itemsize
    skew = (1 - columns * step_x) * pitch % _BANK_BYTES if pitch < _BANK_BYTES * vector // 2 else 0
    patch_rows = (down * rows - 1) * step_y + layout.kernel_size[0]
    patch_columns = (across * columns - 1) * step_x + layout.kernel_size[1]
    patch_bytes = patch_rows * (patch_columns * pitch + patch_columns // (columns * step_x) * skew)
    block = lanes * down * across
    kernel = layout.kernel(
        _SOURCE,
        "conv_depthwise",
        VECTOR=vector,
        ROWS=rows,
        COLUMNS=columns,
        CHANNELS=channels,
        DOWN=down,
        ACROSS=across,
        COPY_VECTOR=copy_vector,
        SKEW=skew // layout.itemsize,
        RESIDENT=max(512 // threads, 1) if registers <= 96 else 1,
    )
    blocks = conv.batch * tiles_y * tiles_x * ceil_div(conv.in_channels, channels)
    args = layout.operands, layout.shape, layout.tiles(conv.batch, tiles_y, tiles_x)
    shared_bytes = patch_bytes + conv.taps * (channels + 4) * 4
    return Plan([Launch(kernel, blocks, block, args, shared_bytes, overlap=True)])


def _block_channels(layout: Layout, channels: int, depth: int) -> int:
    """The most channels within `depth` bytes, in whole sectors, of those that waste the least."""
    most, unit = depth // layout.itemsize, 32 // layout.itemsize
    if channels <= most:
        return channels + -channels % (unit // 2)
    counts = range(most, most // 2, -unit)
    return min(counts, key=lambda count: ceil_div(channels, count) * count)


def _even_share(count: int, most: int) -> int:
    """The least share, up to `most`, that covers `count` in as few turns as `most` does."""
    return most and ceil_div(count, ceil_div(count, most))


ALGORITHM = Algorithm(
    plan,
    {
        "vector": (4, 2, 1),
        "rows": (4, 2, 6, 8, 12),
        "columns": (2, 1, 3, 4),
        "depth": (128, 64, 256),
        "across": (4, 2, 6, 8),
        "threads": (128, 256),
    },
)
# Their blocks have few threads down, as each such count that an image's height leaves is a kernel.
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
    )
)

"""The plan for weight_gradient.cu, and the configs that are likely to be fast."""

from pathlib import Path

from autotune import Algorithm, Config, Device, Launch, Plan, Source, require
from autotune.plugins.common import split_k
from autotune.plugins.common.cost import CostedPlan, MainKernel
from autotune.plugins.conv.algorithms.depthwise.cost import WeightGradientTiling
from autotune.plugins.conv.common.geometry import ceil_div, geometry_of
from autotune.plugins.conv.problems import WeightGradient

_SOURCE = Source(Path(__file__).with_name("weight_gradient.cu"))
_THREADS = 256
_MAX_REGISTERS = 128  # for accumulators and gradients
_STAGES = 2


def plan(
    conv: WeightGradient,
    device: Device,
    vector: int,
    rows: int,
    columns: int,
    lanes: int,
    waves: int,
) -> Plan:
    """A block is at most `lanes` vectors deep, and `waves` blocks go to each multiprocessor."""
    require(conv.is_depthwise and len(conv.size) <= 2, "it is not depthwise over one or two axes")
    require(conv.dtype != "float64", "float64 takes too many registers")
    geometry = geometry_of(conv)
    copy_vector = geometry.vector(conv.in_channels, device)
    require(copy_vector % vector == 0, "the vector does not suit the channels or the alignment")
    kernel_rows, kernel_columns = geometry.kernel_size
    registers = vector * (kernel_columns + columns)
    require(registers <= _MAX_REGISTERS, "the accumulators do not fit in registers")
    rows, strips = (1, 2 * rows) if geometry.out_size[0] == 1 else (rows, 1)

    channel_tiles = ceil_div(conv.in_channels, lanes * vector)
    channels = copy_vector * ceil_div(conv.in_channels, channel_tiles * copy_vector)
    threads_c = channels // vector
    most_k = max(_THREADS // (threads_c * kernel_rows), 1)
    threads_k = ceil_div(rows * strips, ceil_div(rows * strips, most_k))
    threads = threads_c * kernel_rows * threads_k
    tiles_y, tiles_x = map(ceil_div, geometry.out_size, (rows, strips * columns))
    tiles = conv.batch * tiles_y * tiles_x
    tiles_per_block = ceil_div(tiles, max(waves * device.multiprocessors // channel_tiles, 1))
    splits = ceil_div(tiles, tiles_per_block) if tiles else 1

    height, width = geometry.inputs_under((rows, strips * columns))
    stage_pixels = height * (width | 1) + rows * (strips * columns | 1)
    stage_bytes = 16 * ceil_div(stage_pixels * channels * geometry.itemsize, 16)
    subtotal_bytes = 4 * threads * vector * kernel_columns
    shared_bytes = max(min(_STAGES, tiles_per_block) * stage_bytes, subtotal_bytes)
    resident = max((768 if registers <= 48 else 384) // max(threads, 64), 1)
    kernel = geometry.shared_kernel(
        _SOURCE,
        "conv_depthwise_weight_gradient",
        VECTOR=vector,
        TILE_HEIGHT=rows,
        TILE_WIDTH=strips * columns,
        COLUMNS=columns,
        CHANNELS=channels,
        PIXEL_PITCH=channels,
        THREADS=threads,
        THREADS_K=threads_k,
        COPY_VECTOR=copy_vector,
        RESIDENT=resident,
    )
    sizes = geometry.tiles(conv.batch, tiles_y, tiles_x), conv.in_channels
    args = *split_k.kernel_args(geometry, splits), *sizes
    launch = Launch(kernel, (channel_tiles, 1, splits), threads, args, shared_bytes, overlap=True)
    tiling = WeightGradientTiling(
        vector, rows, strips, columns, channels, threads_k, stage_bytes, tiles_per_block
    )
    return CostedPlan.of(
        split_k.with_reduction(geometry, device, launch, splits),
        MainKernel(conv, launch, tiling, resident),
    )


ALGORITHM = Algorithm(
    plan,
    {
        "vector": (4, 2, 1),
        "rows": (2, 1, 4, 7, 8, 14),
        "columns": (2, 4, 7, 8, 14, 16),
        "lanes": (16, 32, 8),
        "waves": (4, 2, 8, 1, 3),
    },
)
LIKELY = tuple(
    Config("depthwise", vector=vector, lanes=lanes, rows=rows, columns=columns, waves=waves)
    for vector, lanes in ((2, 16), (2, 32), (4, 8), (1, 32))
    for rows, columns in ((7, 7), (7, 14), (14, 14), (4, 14), (8, 16), (4, 4))
    for waves in (1, 2, 4)
)

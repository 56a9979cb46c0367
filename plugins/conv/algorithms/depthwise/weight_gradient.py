"""The plan for weight_gradient.cu, and the configs that are likely to be fast."""

from pathlib import Path

from autotune import Algorithm, Config, Device, Launch, Plan, Source, require
from autotune.plugins.conv.common import split_k
from autotune.plugins.conv.common.cost import FREE, CostedPlan
from autotune.plugins.conv.common.geometry import (
    ceil_div,
    geometry_of,
)
from autotune.plugins.conv.problems import WeightGradient

_SOURCE = Source(Path(__file__).with_name("weight_gradient.cu"))
_THREADS = 128
_MAX_REGISTERS = 128  # for accumulators and gradients
_MAX_INPUTS = 256  # under a tile, all unrolled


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
    require(geometry.vector(conv.in_channels, device) % vector == 0, "the vector does not suit")
    registers = vector * (conv.taps + rows * columns)
    require(registers <= _MAX_REGISTERS, "the accumulators do not fit in registers")
    rows = 1 if len(conv.size) == 1 else rows
    height, width = geometry.inputs_under((rows, columns))
    require(height * width <= _MAX_INPUTS, "there is too much to unroll")

    channel_tiles = ceil_div(conv.in_channels // vector, lanes)
    lanes = ceil_div(conv.in_channels // vector, channel_tiles)
    threads_k = _THREADS // lanes
    tiles_y, tiles_x = map(ceil_div, geometry.out_size, (rows, columns))
    useful = ceil_div(conv.batch * tiles_y * tiles_x, 2 * threads_k)
    splits = max(min(waves * device.multiprocessors // channel_tiles, useful), 1)
    kernel = geometry.kernel(
        _SOURCE,
        "conv_depthwise_weight_gradient",
        VECTOR=vector,
        ROWS=rows,
        COLUMNS=columns,
        THREADS_C=lanes,
        THREADS_K=threads_k,
        SPLIT_K=splits > 1,
        RESIDENT=4 if registers <= 72 else 2,
    )
    args = *split_k.kernel_args(geometry, splits), geometry.tiles(conv.batch, tiles_y, tiles_x)
    threads = lanes * threads_k
    shared_bytes = threads * vector * conv.taps * 4
    launch = Launch(kernel, (channel_tiles, 1, splits), threads, args, shared_bytes, overlap=True)
    # No cost is modelled, so the likely configs keep their order.
    return CostedPlan.of(split_k.with_reduction(geometry, device, launch, splits), FREE)


ALGORITHM = Algorithm(
    plan,
    {
        "vector": (4, 2, 1),
        "rows": (2, 1, 4),
        "columns": (2, 4),
        "lanes": (16, 32, 8),
        "waves": (4, 2, 8),
    },
)
LIKELY = tuple(Config("depthwise", vector=vector) for vector in (4, 2, 1))

"""The plan for weight_gradient_mma.cu, and the configs that are likely to be fast."""

from pathlib import Path

from autotune import Algorithm, Config, Device, Launch, Plan, Source, require
from autotune.plugins.common import split_k
from autotune.plugins.common.cost import CostedPlan, MainKernel, multiprocessor_shared_bytes
from autotune.plugins.conv.algorithms.depthwise.cost import WeightGradientMmaTiling
from autotune.plugins.conv.common.geometry import ceil_div, geometry_of, require_tensor_cores
from autotune.plugins.conv.problems import WeightGradient

_SOURCE = Source(Path(__file__).with_name("weight_gradient_mma.cu"))
_MAX_WARPS, _MAX_STAGES = 16, 4
_MAX_PATCH_HEIGHT = 64  # Its rows are all unrolled.
_OTHER_REGISTERS = 32


def plan(
    conv: WeightGradient, device: Device, rows: int, strips: int, octets: int, resident: int
) -> Plan:
    """A tile has that many `rows` and `strips` of 8 columns, by at most `octets` of channels."""
    require(conv.is_depthwise and len(conv.size) == 2, "it is not depthwise over two axes")
    require_tensor_cores(conv, device)
    geometry = geometry_of(conv)
    whole = geometry.itemsize == 2 and geometry.vector(conv.in_channels, device) == 8
    require(whole, "it is for 16-bit floats, in aligned runs of 8 channels")
    require(conv.batch, "there are no pixels")
    channel_tiles = ceil_div(conv.in_channels, 8 * octets)
    octets = ceil_div(conv.in_channels, 8 * channel_tiles)
    warps, tap_pairs = octets * strips, ceil_div(conv.kernel_size[1], 2)
    registers = 4 * tap_pairs * (conv.kernel_size[0] + 1) + rows + _OTHER_REGISTERS
    require(warps <= _MAX_WARPS, "there are too many warps")
    fit = registers <= min(512 // ceil_div(warps * resident, 4), 255)
    require(fit, "the accumulators do not fit in registers")

    tiles_y, tiles_x = map(ceil_div, conv.out_size, (rows, 8 * strips))
    tiles = conv.batch * tiles_y * tiles_x
    tiles_per_block = ceil_div(tiles, max(resident * device.multiprocessors // channel_tiles, 1))
    tiles_per_block = min(tiles_per_block, split_k.MAX_ACCUMULATED // (8 * rows))
    splits = ceil_div(tiles, tiles_per_block)

    height, width = geometry.inputs_under((rows, 8 * strips))
    require(height <= _MAX_PATCH_HEIGHT, "the window is too large")
    pixel_pitch = 8 * (octets | 1)  # Eight neighbouring pixels then lie in distinct banks.
    stage_bytes = 2 * pixel_pitch * (height * (width | 1) + rows * (8 * strips | 1))
    room = multiprocessor_shared_bytes(device) // resident - 1024
    stages = min(room // stage_bytes, _MAX_STAGES)
    require(stages >= 2, "the stages do not fit in shared memory")
    shared_bytes = max(min(stages, tiles_per_block) * stage_bytes, 32 * warps * conv.taps)
    kernel = geometry.shared_kernel(
        _SOURCE,
        "conv_depthwise_weight_gradient_mma",
        CHANNELS=8 * octets,
        PIXEL_PITCH=pixel_pitch,
        TILE_HEIGHT=rows,
        TILE_WIDTH=8 * strips,
        COPY_VECTOR=8,
        THREADS=32 * warps,
        STAGES=stages,
        RESIDENT=resident,
    )
    sizes = geometry.tiles(conv.batch, tiles_y, tiles_x), conv.in_channels
    args = *split_k.kernel_args(geometry, splits), *sizes
    grid = channel_tiles, 1, splits
    launch = Launch(kernel, grid, 32 * warps, args, shared_bytes, overlap=True)
    tiling = WeightGradientMmaTiling(rows, strips, octets, stages, stage_bytes, tiles_per_block)
    return CostedPlan.of(
        split_k.with_reduction(geometry, device, launch, splits),
        MainKernel(conv, launch, tiling, resident),
    )


_SPACE = {"rows": (14, 8, 16), "strips": (2, 1, 4), "octets": (4, 2, 8), "resident": (1, 2, 3)}
ALGORITHM = Algorithm(plan, _SPACE)
LIKELY = tuple(
    Config("depthwise_mma", rows=rows, strips=strips, octets=octets, resident=resident)
    for rows in _SPACE["rows"]
    for strips, octets in ((1, 4), (1, 8), (2, 2), (2, 4), (2, 8), (4, 2), (4, 4))
    for resident in _SPACE["resident"]
)

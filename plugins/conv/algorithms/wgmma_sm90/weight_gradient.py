"""The plan for weight_gradient.cu, and the configs that are likely to be fast."""

from pathlib import Path

from autotune import Algorithm, Config, Device, Launch, Plan, Source, require
from autotune.plugins.conv.algorithms.wgmma_sm90.cost import (
    WeightGradientTiling,
    weight_gradient_costs,
)
from autotune.plugins.conv.algorithms.wgmma_sm90.limits import (
    SWIZZLE_PERIOD,
    registers_per_thread,
    require_wgmma,
    room_for_stages,
    swizzled_bytes,
)
from autotune.plugins.conv.algorithms.wgmma_sm90.pixels import MAX_COPY_PIXELS, PixelGrid, row_bytes
from autotune.plugins.conv.common import split_k
from autotune.plugins.conv.common.cost import CostedPlan, Occupancy
from autotune.plugins.conv.common.geometry import (
    ceil_div,
    geometry_of,
)
from autotune.plugins.conv.problems import WeightGradient

_SOURCE = Source(Path(__file__).with_name("weight_gradient.cu"))
_MMA_WIDTHS = (32, 48, 64, 96, 128, 192)  # the values of N that wgmma.cuh has
_MAX_STAGES = 8
_MAX_TILES = 2**16 - 1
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
    """`down` and `across` are the kernel's CONSUMERS_M and _N, `pieces` its N_BLOCKS, and `pixels`
    its TILE_K. K is split until the blocks occupy `fill` percent of the multiprocessors."""
    geometry = geometry_of(conv)
    require_wgmma(conv, device)
    require(conv.batch, "a tensor map cannot be empty")
    require(geometry.itemsize == 2, "wgmma transposes only 16-bit floats")
    a_row, row = row_bytes(conv, conv.out_channels), row_bytes(conv, conv.in_channels)
    require(a_row >= 32, "gradients come 32 bytes at a time")
    consumers, consumer_m, consumer_n = down * across, a_row // 2, pieces * row // 2
    require(consumer_n in _MMA_WIDTHS, "there is no MMA of that width")
    require(consumers <= 4, "there are too many consumer warpgroups")
    registers = registers_per_thread(4 * consumers + 1)
    require(consumer_n // 2 + 28 <= registers, "the accumulators do not fit in registers")
    require(not halo or 1 < pieces == conv.kernel_size[-1], "a halo is for a row of taps")
    m_tiles, m_left = divmod(conv.out_channels, down * consumer_m)
    n_tiles, n_left = divmod(conv.filter_size, across * consumer_n)
    require(m_left == n_left == 0, "the tile does not divide the GEMM")
    tiles = m_tiles * n_tiles
    require(tiles <= _MAX_TILES, "there are too many tiles")

    pixel_grid = PixelGrid.over(conv, 1 if halo else 0)
    k_tiles = ceil_div(pixel_grid.pixels, pixels)
    blocks = min(device.multiprocessors * fill // 100 // tiles, k_tiles)
    require(cluster <= max(blocks, 1), "the device is full without a cluster of that size")
    splits = max(blocks // cluster, 1)
    splits *= split_k.min_splits(geometry, splits * cluster)
    require(fill == 100 or blocks > 0, "the device is full without split-K")

    copy_pixels = pixels + (conv.extent[-1] - 1 if halo else 0)
    require(copy_pixels <= MAX_COPY_PIXELS, "the halo is too large")
    b_copies = across * (1 if halo else pieces)
    stage_bytes = down * pixels * a_row + b_copies * swizzled_bytes(copy_pixels, row)
    stages = min(room_for_stages(device) // stage_bytes, _MAX_STAGES)
    require(stages >= 3, "the stages do not fit in shared memory")

    kernel = geometry.kernel(
        _SOURCE,
        "conv_wgmma_weight_gradient",
        CONSUMERS_M=down,
        CONSUMERS_N=across,
        N_BLOCKS=pieces,
        HALO=halo,
        TILE_K=pixels,
        COPY_PIXELS=copy_pixels,
        A_ROW_BYTES=a_row,
        ROW_BYTES=row,
        STAGES=stages,
        CLUSTER=cluster,
        SPLIT_K=splits > 1,
    )
    maps = pixel_grid.outputs("grad", pixels), pixel_grid.inputs("x", copy_pixels)
    args = *maps, *split_k.kernel_args(geometry, splits), pixel_grid.argument
    shared_bytes = max(
        SWIZZLE_PERIOD + stages * stage_bytes, consumers * consumer_m * (consumer_n + 8) * 4
    )
    grid, threads = (cluster, tiles, splits), 128 * consumers + 32
    launch = Launch(
        kernel, grid, threads, args, shared_bytes, overlap=True, cluster=(cluster, 1, 1)
    )
    tiling = WeightGradientTiling(
        down,
        across,
        consumer_n,
        a_row,
        row,
        b_copies,
        pixels,
        ceil_div(k_tiles, cluster * splits),
        stages,
        cluster,
    )
    return CostedPlan.of(
        split_k.with_reduction(geometry, device, launch, splits),
        weight_gradient_costs(tiling, Occupancy.of(launch, device)),
    )


ALGORITHM = Algorithm(plan, _SPACE)
LIKELY = tuple(
    Config("hopper", down=down, across=across, pieces=pieces, halo=halo, cluster=cluster, fill=fill)
    for down, across in ((1, 1), (2, 1), (1, 3))
    for pieces, halo in ((3, True), (3, False), (2, False), (1, False))
    for cluster, fill in ((1, 100), (2, 100), (1, 50))
)

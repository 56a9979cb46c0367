"""The plan for weight_gradient.cu, and the configs that are likely to be fast."""

from pathlib import Path
from typing import Any

from autotune import Algorithm, Config, Device, Divisor, Launch, Plan, Source, require
from autotune.plugins.common import split_k
from autotune.plugins.conv.algorithms.wgmma_sm90.cost import WeightGradientTiling
from autotune.plugins.conv.algorithms.wgmma_sm90.limits import (
    MAX_STAGES,
    SWIZZLE_PERIOD,
    max_warps,
    require_aligned,
    require_wgmma,
    room_for_stages,
    swizzled_bytes,
)
from autotune.plugins.conv.algorithms.wgmma_sm90.pixels import MAX_COPY_PIXELS, PixelGrid, row_bytes
from autotune.plugins.conv.algorithms.wgmma_sm90.stencil import stencil_of
from autotune.plugins.conv.common.cost import CostedPlan, MainKernel
from autotune.plugins.conv.common.geometry import ceil_div, geometry_of
from autotune.plugins.conv.problems import WeightGradient

_SOURCE = Source(Path(__file__).with_name("weight_gradient.cu"))
_MMA_WIDTHS = (16, 32, 48, 64, 96, 128, 160, 192, 256)  # the values of N that wgmma.cuh has
_MAX_CONSUMERS = 4
_MAX_TILES = 2**16 - 1
_SLAB_CHANNELS = 64
_SPACE = {
    "consumers_m": (1, 2, 3, 4),
    "consumers_n": (1, 2, 3),
    "n_blocks": (3, 2, 1, 4, 5),
    "halo": (False, True),
    "tile_k": (64, 128),
    "cluster": (2, 1, 4, 8),
    "fill": (100, 90, 50),
    "stages": (8, 4),
}


def plan(
    conv: WeightGradient,
    device: Device,
    consumers_m: int,
    consumers_n: int,
    n_blocks: int,
    halo: bool,
    tile_k: int,
    cluster: int,
    fill: int,
    stages: int,
) -> Plan:
    """K is split until blocks occupy `fill` percent of the multiprocessors."""
    require_wgmma(conv, device)
    require(len(conv.size) <= 2, "there are three axes")
    geometry = geometry_of(conv)
    require(geometry.itemsize == 2, "wgmma transposes only 16-bit floats")
    require(conv.group_inputs % 4 == 0, "weights are written four at a time")
    slab_groups = _slab_groups(conv)
    slab_inputs, slab_outputs = slab_groups * conv.group_inputs, slab_groups * conv.group_outputs
    require_aligned(2, conv.in_channels, conv.out_channels, slab_inputs, slab_outputs)
    a_row, row = row_bytes(conv, slab_outputs, padded=True), row_bytes(conv, slab_inputs)
    consumers, consumer_m, consumer_n = consumers_m * consumers_n, a_row // 2, n_blocks * row // 2
    require(consumer_n in _MMA_WIDTHS, "there is no MMA of that width")
    require(consumers <= _MAX_CONSUMERS, "there are too many consumer warpgroups")
    warps = min(max_warps(max(consumer_n // 2 + 32, 80)), 4 * _MAX_CONSUMERS + 4)
    require(4 * consumers < warps, "the accumulators do not fit in registers")
    require(not halo or 1 < n_blocks == conv.kernel_size[-1], "a halo is for a row of taps")
    sets = ceil_div(slab_inputs, row // 2)
    require((consumers_m - 1) * consumer_m < slab_outputs, "the tile is taller than the GEMM")
    require(
        max(consumers_n - 1, 1 - 1 / n_blocks) * n_blocks < conv.taps * sets, "the tile is too wide"
    )
    m_tiles = ceil_div(slab_outputs, consumers_m * consumer_m)
    n_tiles = ceil_div(conv.taps * sets, consumers_n * n_blocks)
    tiles = m_tiles * n_tiles * ceil_div(conv.groups, slab_groups)
    require(tiles <= _MAX_TILES, "there are too many tiles")

    pixel_grid = PixelGrid.over(conv, int(halo))
    k_tiles = ceil_div(pixel_grid.pixels, tile_k)
    blocks = min(device.multiprocessors * fill // 100 // tiles, k_tiles)
    require(cluster <= max(blocks, 1), "the device is full without a cluster of that size")
    splits = max(blocks // cluster, 1)
    splits *= split_k.min_splits(geometry, splits * cluster)
    require(fill == 100 or blocks > 0, "the device is full without split-K")
    block_k_tiles = ceil_div(k_tiles, cluster * splits)

    copy_pixels = tile_k + (conv.extent[-1] - 1 if halo else 0)
    require(copy_pixels <= MAX_COPY_PIXELS, "the halo is too large")
    b_copies = consumers_n * (1 if halo else n_blocks)
    stage_bytes = consumers_m * tile_k * a_row + b_copies * swizzled_bytes(copy_pixels, row)
    stages = min(room_for_stages(device) // stage_bytes, stages, block_k_tiles)
    require(stages >= min(block_k_tiles, 3), "the stages do not fit in shared memory")

    kernel = geometry.shared_kernel(
        _SOURCE,
        "conv_wgmma_weight_gradient",
        FOOTPRINTS=stencil_of(conv).footprints,
        N_BLOCKS=n_blocks,
        HALO=halo,
        TILE_K=tile_k,
        COPY_PIXELS=copy_pixels,
        A_ROW_BYTES=a_row,
        ROW_BYTES=row,
        MAX_STAGES=MAX_STAGES,
        CLUSTER=cluster,
        MAX_THREADS=32 * warps,
    )
    maps = (
        pixel_grid.gradient_map("grad", a_row, tile_k),
        pixel_grid.source_map("x", row, copy_pixels),
    )
    divisors = conv.group_inputs, conv.group_outputs, sets, n_tiles, m_tiles, consumers_n
    sizes: tuple[Any, ...] = (
        *(*pixel_grid.argument, conv.in_channels, conv.out_channels, slab_inputs, slab_outputs),
        *(*map(Divisor, divisors), consumers_m, consumers, stages, stage_bytes, k_tiles),
    )
    args = *maps, *split_k.kernel_args(geometry, splits), sizes
    shared_bytes = max(
        SWIZZLE_PERIOD + stages * stage_bytes, consumers * consumer_m * (consumer_n + 8) * 4
    )
    grid, threads = (cluster, tiles, splits), 128 * consumers + 32
    launch = Launch(
        kernel, grid, threads, args, shared_bytes, overlap=True, cluster=(cluster, 1, 1)
    )
    tiling = WeightGradientTiling(
        consumers_m,
        consumers_n,
        consumer_n,
        a_row,
        row,
        b_copies,
        tile_k,
        block_k_tiles,
        stages,
        cluster,
    )
    return CostedPlan.of(
        split_k.with_reduction(geometry, device, launch, splits), MainKernel(conv, launch, tiling)
    )


def _slab_groups(conv: WeightGradient) -> int:
    """As many groups as fit in one MMA, where only their own blocks of its products are kept."""
    widest = max(conv.group_inputs, conv.group_outputs)
    return min(max(_SLAB_CHANNELS // widest, 1), conv.groups)


ALGORITHM = Algorithm(plan, _SPACE)
LIKELY = tuple(
    Config(
        "hopper",
        consumers_m=consumers_m,
        consumers_n=consumers_n,
        n_blocks=n_blocks,
        halo=halo,
        cluster=cluster,
        fill=fill,
        tile_k=tile_k,
    )
    for n_blocks, halo, tile_k, consumers in (
        (1, False, 64, ((1, 1), (2, 1), (1, 2), (1, 3), (3, 1), (2, 2), (4, 1))),
        (1, False, 128, ((1, 1), (2, 1), (1, 2))),
        (2, False, 64, ((1, 1), (2, 1), (1, 2), (3, 1), (2, 2))),
        (3, False, 64, ((1, 1), (2, 1), (1, 3))),
        (4, False, 64, ((2, 1),)),
        (3, True, 64, ((1, 1), (2, 1), (1, 3))),
        (3, True, 128, ((1, 3),)),
        (5, True, 64, ((1, 2),)),
    )
    for consumers_m, consumers_n in consumers
    for cluster, fill in ((1, 100), (2, 100), (1, 50), (4, 90), (8, 90), (8, 50))
)

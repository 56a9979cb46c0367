"""The plan for forward.cu, and the configs that are likely to be fast."""

from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path

from autotune import Algorithm, Config, Device, Divisor, Launch, Plan, Source, require
from autotune.plugins.common import split_k
from autotune.plugins.conv.algorithms.wgmma_sm90.cost import ForwardTiling
from autotune.plugins.conv.algorithms.wgmma_sm90.limits import (
    MAX_CLUSTER,
    MAX_STAGES,
    SWIZZLE_PERIOD,
    max_warps,
    registers_per_thread,
    require_wgmma,
    room_for_stages,
    shared_bytes_to_spread,
    swizzled_bytes,
)
from autotune.plugins.conv.algorithms.wgmma_sm90.pixels import MAX_COPY_PIXELS, PixelGrid
from autotune.plugins.conv.algorithms.wgmma_sm90.stencil import stencil_of
from autotune.plugins.conv.algorithms.wgmma_sm90.weights import DIAGONAL_SLAB, Weights
from autotune.plugins.conv.common import flip
from autotune.plugins.conv.common.cost import CostedPlan, MainKernel
from autotune.plugins.conv.common.geometry import INDEX32_LIMIT, ceil_div, geometry_of
from autotune.plugins.conv.problems import Conv

_SOURCE = Source(Path(__file__).with_name("forward.cu"))
_MIN_B_STAGES, _MAX_STREAMED_B_STAGES, _MAX_B_STAGES = 3, 12, 49
_MAX_HALO_TAPS = 49
# A block's M by N by the bytes of K. Tensor cores take about 4 µs over this much, and a shorter
# block gains more from starting beside the previous kernel than it can lose by sharing them.
_LONG_MAINLOOP = 2**25
_BLOCK_WARPS = 32  # the most that a block can have
_LEAST_BOUND_WARPS = 12  # This leaves a thread 168 registers, which most configs stay within.
_OTHER_REGISTERS = 32  # for addresses and counters
_SPARE_REGISTERS = 24  # the compiler makes no use of more
# By the number of consumers: their registers and the producers', once those have given theirs up.
_REALLOCATED = {2: (232, 40), 3: (160, 32)}

_weights_of = lru_cache(maxsize=64)(Weights.of)


def plan(
    conv: Conv,
    device: Device,
    consumer_warpgroups: int,
    m64_tiles: int,
    tile_n: int,
    stages: int,
    resident: int,
    halo: bool,
    split: int,
) -> CostedPlan:
    """`stages` are those of A, and `resident` is the blocks on a multiprocessor."""
    consumers = consumer_warpgroups
    require_wgmma(conv, device)
    require(len(conv.size) <= 2, "there are three axes")
    geometry, stencil, weights = geometry_of(conv), stencil_of(conv), _weights_of(conv)
    tf32x3, row, phase_taps = conv.dtype == "float32", weights.row_bytes, stencil.phase_taps()
    require(tile_n == 32 or tile_n < 2 * weights.slab_results, "the tile is wider than the GEMM")
    whole_slab = tile_n == DIAGONAL_SLAB and split == 1
    require(whole_slab or not weights.diagonal, "narrow groups take one slab to a tile")
    overlapping = 1 < max(phase_taps) <= _MAX_HALO_TAPS
    require(overlapping or not halo, "a halo is for a few taps that overlap")
    threads, registers = _registers(conv, consumers, m64_tiles, tile_n, resident, row)

    pixel_grid, tile_m = PixelGrid.over(conv, 2 * halo), 64 * consumers * m64_tiles
    slab_n_tiles = ceil_div(weights.slab_results, tile_n)
    n_tiles = slab_n_tiles * ceil_div(weights.results, weights.slab_results)
    m_tiles, room = ceil_div(pixel_grid.pixels, tile_m), resident * device.multiprocessors
    require(m_tiles * n_tiles < INDEX32_LIMIT, "there are too many tiles")
    require(tile_m < max(2 * pixel_grid.pixels, 65), "the tile is taller than the GEMM")
    require(split == 1 or m_tiles * n_tiles * split <= room, "the device is full without split-K")
    if not tf32x3:  # A long sum would drift, so K is split whatever the config says.
        split = max(split, split_k.min_splits(geometry, 1))
    require(split <= MAX_CLUSTER, "K is too long for a cluster's accumulators")
    require(split == 1 or len(phase_taps) == 1, "a cluster reduces only one phase")
    m_tiles_at_once = m_tiles if split > 1 else min(m_tiles, max(room // n_tiles, 1))
    tiles_per_block = ceil_div(m_tiles, m_tiles_at_once)

    all_a_loads = weights.sets * sum(min(taps, 1) if halo else taps for taps in phase_taps)
    a_loads = ceil_div(all_a_loads, split)
    require((split - 1) * a_loads < all_a_loads, "a K-split would be empty")
    k_tiles = ceil_div(weights.sets, split) * sum(phase_taps) if halo else a_loads
    y, x = stencil.axes
    a_rows = tile_m + halo * ((y.extent - 1) * pixel_grid.size[-1] + x.extent - 1)
    copies = ceil_div(a_rows, MAX_COPY_PIXELS)
    copy_pixels = 8 * ceil_div(a_rows, 8 * copies)
    require(copies <= 32, "the halo is too large")
    a_stage_bytes = swizzled_bytes(copies * copy_pixels, row)
    stages = min(stages, a_loads * tiles_per_block)

    other_bytes = stages * a_stage_bytes + (tile_m * tile_n * 4 if split > 1 else 0)
    static_bytes = geometry.affine_table_bytes(tile_n) + tf32x3 * 8 * _MAX_B_STAGES
    b_room = room_for_stages(device, resident) - other_bytes - static_bytes
    fitting = min(b_room // weights.stage_bytes(tile_n), _MAX_B_STAGES)
    all_b_stages = conv.taps if weights.diagonal else k_tiles
    b_fits = all_b_stages <= fitting
    b_stages = all_b_stages if b_fits else min(fitting, _MAX_STREAMED_B_STAGES)
    streams = b_stages >= _MIN_B_STAGES and not weights.diagonal
    require(b_fits or streams, "the stages do not fit in shared memory")

    k_bytes, uneven = weights.slab_sources * geometry.itemsize, all_a_loads % split > 0
    layout = weights.layout(padded=uneven or k_bytes % row > 0)
    overreads = uneven or k_bytes % (32 * weights.k_steps) > 0
    kernel = geometry.shared_kernel(
        _SOURCE,
        "conv_wgmma",
        FOOTPRINTS=stencil.footprints,
        HAS_EMPTY_PHASE=0 in phase_taps,
        M64_TILES=m64_tiles,
        TILE_N=tile_n,
        ROW_BYTES=row,
        K_STEPS=weights.k_steps,
        MAX_A_STAGES=MAX_STAGES,
        MAX_B_STAGES=_MAX_B_STAGES,
        B_LAYOUT=layout,
        B_RESIDENT=b_fits and (halo or weights.diagonal > 0),
        DIAGONAL=weights.diagonal,
        MIXES_GROUPS=0 < weights.diagonal < 16 or (conv.groups > 1 and overreads),
        HALO=2 * halo,
        TF32X3=tf32x3,
        K_SPLITS=split,
        **registers,
    )
    a_map = pixel_grid.source_map(geometry.operands[0], row, copy_pixels)
    b_map = a_map if weights.diagonal else weights.tensor_map(layout, tile_n)
    tiling = (  # This is the struct `Tiling` of forward_scheduler.cuh, a line for each of its own.
        *pixel_grid.argument,
        weights.channels,
        *(Divisor(n_tiles), Divisor(slab_n_tiles)),
        *(m_tiles, m_tiles_at_once, consumers),
        *(stages, copies, copy_pixels * row, a_stage_bytes),
        *(b_stages, int(b_fits)),
    )
    shared_bytes = SWIZZLE_PERIOD + other_bytes + b_stages * weights.stage_bytes(tile_n)
    if tiles_per_block * k_tiles * tile_m * max(tile_n, 64) * row >= _LONG_MAINLOOP:
        blocks = m_tiles_at_once * n_tiles * split
        shared_bytes = max(shared_bytes, shared_bytes_to_spread(blocks, device))
    launch = Launch(
        kernel,
        (m_tiles_at_once * n_tiles, split),
        threads,
        (a_map, b_map, geometry.operands, geometry.shape, tiling),
        shared_bytes,
        overlap=True,
        cluster=(1, split),
    )
    resolved = ForwardTiling(
        consumers,
        m64_tiles,
        tile_n,
        row,
        stages,
        b_stages,
        a_stage_bytes,
        a_loads,
        k_tiles,
        split,
        tiles_per_block,
    )
    launches = [flip.flip(conv), launch] if weights.flipped else [launch]
    return CostedPlan.of(
        Plan(launches, weights.flipped), MainKernel(conv, launch, resolved, resident)
    )


def _registers(
    conv: Conv, consumers: int, m64_tiles: int, tile_n: int, resident: int, row_bytes: int
) -> tuple[int, dict[str, int]]:
    """The block's threads, and the macros that say how many registers each has and for what.

    The launch bounds only cap registers, by a number of warps. They are not the launch's size.
    """
    geometry, tf32x3 = geometry_of(conv), conv.dtype == "float32"
    warps = 4 * consumers + (4 if tf32x3 else 2)
    split_operands = tile_n // 2 + row_bytes // 4 if tf32x3 else 0
    needed = m64_tiles * tile_n // 2 + split_operands + _OTHER_REGISTERS
    late_residual = geometry.residual and (geometry.batch_norm or geometry.phases > 1)
    residual = late_residual * (m64_tiles * tile_n * geometry.itemsize // 8 + 8)
    # Configs that leave a thread all the registers it can use get one bound, and so one kernel.
    roomy_warps = min(max_warps(needed + residual + _SPARE_REGISTERS), _BLOCK_WARPS)
    bound_warps = max(warps * resident, roomy_warps, _LEAST_BOUND_WARPS)
    if needed > registers_per_thread(bound_warps):
        bound_warps = warps * resident
    available, producer_registers = min(registers_per_thread(bound_warps), 255), 0
    if needed + residual > available and resident == 1 and consumers in _REALLOCATED and not tf32x3:
        available, producer_registers = _REALLOCATED[consumers]
        warps = bound_warps = 4 * consumers + 4
    require(needed <= available, "the accumulators do not fit in registers")
    bound_blocks = ceil_div(bound_warps, _BLOCK_WARPS)
    return 32 * warps, {
        "MAX_THREADS": 128 * ceil_div(bound_warps, 4) // bound_blocks // 32 * 32,
        "RESIDENT": bound_blocks,
        "CONSUMER_REGISTERS": available if producer_registers else 0,
        "PRODUCER_REGISTERS": producer_registers,
        "LATE_RESIDUAL": late_residual,
        "HOLD_RESIDUAL": late_residual and needed + residual <= available,
    }


ALGORITHM = Algorithm(
    plan,
    {
        "consumer_warpgroups": (2, 1, 3, 4),
        "m64_tiles": (1, 2),
        "tile_n": (64, 128, 32, 96, 160, 192, 256),
        "stages": (3, 2, 4, 6, 8),
        "resident": (1, 2, 3),
        "halo": (False, True),
        "split": (1, 2, 3, 4, 8),
    },
)


def _likely() -> Iterator[Config]:
    widths = (32, 64, 96, 128, 160, 192, 256)
    tiles = [
        (consumers, 1, n) for consumers in (1, 2, 3, 4) for n in widths if consumers * n <= 576
    ]
    tiles += [(2, 2, 32), (4, 2, 32), (2, 2, 64), (3, 2, 64), (2, 2, 128)]
    for consumers, m64_tiles, tile_n in tiles:
        tiled = partial(
            Config, "hopper", consumer_warpgroups=consumers, m64_tiles=m64_tiles, tile_n=tile_n
        )
        stage_kib = 8 * consumers * m64_tiles + tile_n // 8
        deepest = max(stages for stages in (3, 4, 6, 8) if stages * stage_kib <= 220)
        # Two such blocks have registers enough.
        shared = consumers * m64_tiles * tile_n <= 256 and consumers < 4
        yield tiled(stages=deepest)
        if deepest > 4:
            yield tiled(stages=deepest // 2)
        if shared:
            yield tiled(stages=4 if stage_kib <= 26 else 3, resident=2)
        if tile_n in (32, 64, 96, 128, 256):
            yield tiled(halo=True, stages=2, resident=1 + shared)
            yield tiled(halo=True, stages=3 + (consumers * m64_tiles <= 2))
        if consumers <= 2 and m64_tiles == 1 and tile_n in (32, 64, 128):
            for split in (2, 4, 8):
                yield tiled(stages=4, split=split)
                yield tiled(halo=True, stages=3, split=split)


LIKELY = tuple(_likely())

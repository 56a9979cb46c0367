"""The plan for weight_gradient.cu."""

import math
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from autotune import Device, Divisor, Launch, Plan, Source, Tensor, require
from autotune.plugins.common import split_k
from autotune.plugins.common.cost import CostedPlan, MainKernel, usable_multiprocessors
from autotune.plugins.common.sm90 import (
    SWIZZLE_PERIOD,
    max_warps,
    room_for_stages,
    shared_bytes_to_spread,
)
from autotune.plugins.conv.algorithms.wgmma_sm90.boxes import boxes_of
from autotune.plugins.conv.algorithms.wgmma_sm90.cost import WeightGradientTiling
from autotune.plugins.conv.algorithms.wgmma_sm90.limits import (
    MAX_STAGES,
    require_aligned,
    require_wgmma,
    swizzled_bytes,
)
from autotune.plugins.conv.algorithms.wgmma_sm90.pixels import row_bytes
from autotune.plugins.conv.common.copies import Copies
from autotune.plugins.conv.common.geometry import INDEX32_LIMIT, ceil_div, geometry_of
from autotune.plugins.conv.common.padded import padded_channels, padding_of
from autotune.plugins.conv.problems import WeightGradient

_SOURCE = Source(Path(__file__).with_name("weight_gradient.cu"))
MMA_WIDTHS = (16, 32, 48, 64, 96, 128, 160, 192, 224, 256)  # the values of N that wgmma.cuh has
_MAX_CONSUMERS = 4
_MAX_GRID = 2**16 - 1  # along y and z
_SLAB_CHANNELS = 64
# The rows that the TMA loads in about 4 µs. A shorter block gains more from starting beside the
# previous kernel than it can lose by sharing its multiprocessor.
_LONG_MAINLOOP = 3300
_PIECE_BYTES, _MOST_PIECES = 4096, 2048


class Side(NamedTuple):
    """The channels of A or of B."""

    name: str
    channels: int
    pitch: int
    slab: int
    group: int
    weight_pitch: int
    row_bytes: int
    """What one TMA load takes of each pixel."""

    @property
    def argument(self) -> tuple[Any, ...]:
        return self.channels, self.pitch, self.slab, Divisor(self.group), self.weight_pitch

    @property
    def padded_pitch(self) -> int:
        return padded_channels(self.pitch, 2)


def plan(
    conv: WeightGradient,
    device: Device,
    consumers_m: int,
    consumers_n: int,
    n_blocks: int,
    halo: bool,
    swap: bool,
    tile_k: int,
    cluster: int,
    fill: int,
    stages: int,
) -> Plan:
    """K is split until there are blocks for `fill` percent of the multiprocessors."""
    require_wgmma(conv, device)
    geometry, (a, b) = geometry_of(conv), sides_of(conv, swap)
    consumers, consumer_m = consumers_m * consumers_n, a.row_bytes // 2
    consumer_n, sets = n_blocks * b.row_bytes // 2, ceil_div(2 * b.slab, b.row_bytes)
    require(consumer_n in MMA_WIDTHS, "there is no MMA of that width")
    require(consumers <= _MAX_CONSUMERS, "there are too many consumer warpgroups")
    warps = min(max_warps(max(consumer_n // 2 + 32, 80)), 4 * _MAX_CONSUMERS + 4)
    require(4 * consumers < warps, "the accumulators do not fit in registers")
    require(n_blocks > 1 or not halo, "a halo is for several taps")
    require((consumers_m - 1) * consumer_m < a.slab, "the tile is taller than the GEMM")
    boxes = boxes_of(conv, swap, tile_k, n_blocks if halo else 1)
    columns = ceil_div(math.prod(boxes.tap_runs) * sets, 1 if halo else n_blocks)
    require(consumers_n <= columns and n_blocks <= conv.taps * sets, "the tile is too wide")
    m_tiles, n_tiles = ceil_div(a.slab, consumers_m * consumer_m), ceil_div(columns, consumers_n)
    tiles, k_tiles = m_tiles * n_tiles * ceil_div(a.channels, a.slab), math.prod(boxes.counts)
    splits = _splits(device, tiles, k_tiles, tile_k, cluster, fill)
    blocks, block_k_tiles = cluster * tiles * splits, ceil_div(k_tiles, cluster * splits)

    b_copies = consumers_n * (1 if halo else n_blocks)
    b_copy_pitch = swizzled_bytes(boxes.b_pixels, b.row_bytes)
    stage_bytes = consumers_m * tile_k * a.row_bytes + b_copies * b_copy_pitch
    squares = consumers * consumer_m * consumer_n // 256
    mailbox_bytes = ceil_div(squares, cluster) * cluster * 1024 * (cluster > 1)
    # compute-sanitizer takes the N-blocks of an MMA to lie one after another, where these overlap.
    margin = 16 * b.row_bytes * (n_blocks - 1) * halo
    stages = min((room_for_stages(device) - margin) // stage_bytes, stages, block_k_tiles)
    require(stages >= min(block_k_tiles, 3), "the stages do not fit in shared memory")

    kernel = geometry.general_kernel(
        _SOURCE,
        "conv_wgmma_weight_gradient",
        AXES=len(boxes.axes),
        A_ROW_BYTES=a.row_bytes,
        N_BLOCKS=n_blocks,
        ROW_BYTES=b.row_bytes,
        TILE_K=tile_k,
        MAX_STAGES=MAX_STAGES,
        CLUSTER=cluster,
        OUT_VECTOR=1 if swap else math.gcd(b.group, 4),
        MAX_THREADS=32 * warps,
    )
    padding = _padding(conv, device)
    maps = (
        boxes.a_map(a.name, conv.dtype, a.channels, a.padded_pitch, a.row_bytes),
        boxes.b_map(b.name, conv.dtype, b.channels, b.padded_pitch, b.row_bytes),
    )
    halo_axis, tap_pitch = boxes.axes[boxes.halo_axis], conv.group_inputs
    between_n_blocks = halo_axis.dilation * boxes.plane * b.row_bytes if halo else b_copy_pitch
    sizes: tuple[Any, ...] = (  # This is the struct `Tiling`, a line for each of its own.
        *boxes.argument,
        *(a.argument, b.argument),
        *((conv.filter_size - tap_pitch, -tap_pitch) if swap else (0, tap_pitch)),
        int(boxes.overhangs or swap),
        *map(Divisor, (sets, n_tiles, m_tiles, consumers_n)),
        *(consumers_m, consumers, stages, stage_bytes),
        *(boxes.b_pixels * b.row_bytes, b_copy_pitch, between_n_blocks, halo_axis.stride),
        (*_pieces(conv, swap), min(blocks, device.multiprocessors)),
    )
    shared_bytes = SWIZZLE_PERIOD + max(stages * stage_bytes + margin, mailbox_bytes)
    if block_k_tiles * (consumers_m * tile_k + b_copies * boxes.b_pixels) >= _LONG_MAINLOOP:
        shared_bytes = max(shared_bytes, shared_bytes_to_spread(blocks, device))
    operands, _, partials = split_k.kernel_args(geometry, splits)
    launch = Launch(
        kernel,
        (cluster, tiles, splits),
        128 * consumers + 32,
        (*maps, (a.name, b.name, *operands[2:]), partials, sizes),
        shared_bytes,
        overlap=True,
        cluster=(cluster, 1, 1),
    )
    tiling = WeightGradientTiling(
        *(consumers_m, consumers_n, consumer_n, a.row_bytes, b.row_bytes),
        *(tile_k, b_copies * boxes.b_pixels, block_k_tiles, round(100 * boxes.used_share)),
        *(stages, cluster, splits, m_tiles, n_tiles, swap),
    )
    reduced = split_k.with_reduction(geometry, device, launch, splits)
    return CostedPlan.of(padding.before(reduced), MainKernel(conv, launch, tiling))


@lru_cache(maxsize=64)
def _padding(conv: WeightGradient, device: Device) -> Copies:
    wanted = {
        name: Tensor((*tensor.shape[:-1], padded_channels(tensor.shape[-1], 2)), tensor.dtype)
        for name, tensor in conv.tensors().inputs.items()
    }
    return padding_of(conv, device, wanted)


@lru_cache(maxsize=64)
def sides_of(conv: WeightGradient, swap: bool) -> tuple[Side, Side]:
    """A slab has as many groups as fit in one MMA, of whose products only theirs are kept."""
    require(conv.input.itemsize == 2, "wgmma transposes only 16-bit floats")
    require(conv.weight.size < INDEX32_LIMIT, "there are too many weights")
    require(conv.groups == 1 or not swap, "the operands of only one group are swapped")
    slab_groups = min(_SLAB_CHANNELS // max(conv.group_inputs, conv.group_outputs), conv.groups)

    def side(name: str, group: int, weight_pitch: int, is_a: bool) -> Side:
        slab = max(slab_groups, 1) * group
        if conv.groups > 1:
            require_aligned(2, slab, group * conv.groups)
        row, pitch = row_bytes(conv, slab, padded=is_a), geometry_of(conv).pitches[name]
        return Side(name, group * conv.groups, pitch, slab, group, weight_pitch, row)

    grad = side("grad", conv.group_outputs, conv.filter_size, not swap)
    x = side("x", conv.group_inputs, 1, swap)
    return (x, grad) if swap else (grad, x)


def _pieces(conv: WeightGradient, swap: bool) -> tuple[int, int, int]:
    """The bytes of A and of B in a piece of head_start.cuh, and the number of pieces."""
    grad, x = conv.tensors().inputs.values()
    a, b = (x, grad) if swap else (grad, x)
    count = max((a.nbytes + b.nbytes) // _PIECE_BYTES, 1)
    a_bytes, b_bytes = (each.nbytes // count // 128 * 128 * each.is_dense for each in (a, b))
    return a_bytes, b_bytes, min(count, _MOST_PIECES)


def _splits(device: Device, tiles: int, k_tiles: int, tile_k: int, cluster: int, fill: int) -> int:
    """The clusters among which K is divided."""
    blocks = min(usable_multiprocessors(device, cluster) * fill // 100 // tiles, k_tiles)
    require(cluster <= max(blocks, 1), "the device is full without a cluster of that size")
    require(fill == 100 or blocks > 0, "the device is full without split-K")
    splits = max(blocks // cluster, 1)
    splits *= ceil_div(k_tiles, splits * cluster * (split_k.MAX_ACCUMULATED // tile_k))
    require(max(tiles, splits) <= _MAX_GRID, "there are too many blocks")
    return splits

"""The configs for problems that have not been tuned. The thresholds are estimates for an H100."""

import math
from collections.abc import Iterator

from autotune import Config, Device, Plan
from autotune.plugins.norm.algorithms import blocks_per_tile, resident_bytes
from autotune.plugins.norm.launches import Tiling
from autotune.plugins.norm.problems import Problem

_SHORT_BLOCK_BYTES = 32 << 10  # A block moves this much of x in the time that a launch would cost.
_MOST_MERGED = 16  # A thread of `two_kernel` reads this many partials in one trip to the L2.


def default(norm: Problem, device: Device) -> Iterator[Config]:
    yield from _resident(norm, device)
    if norm.data.nbytes < device.l2_bytes:
        tile_bytes = 256 if norm.channels * norm.data.itemsize < 256 else 128
        tiling = Tiling.of(norm, 512, tile_bytes)
        partials = blocks_per_tile(norm, device, tiling, 1) * tiling.lanes * norm.vector
        if partials <= _MOST_MERGED * 512 or not norm.training:
            yield Config("two_kernel", threads=512, tile_bytes=tile_bytes)
    yield Config("three_kernel")


def _resident(norm: Problem, device: Device) -> Iterator[Config]:
    """The widest tile, in the smallest cluster, that leaves each block little or fills the device.

    Two blocks must fit in a multiprocessor, so that one's loads cover the other's merge.
    """
    for tile_bytes in (128, 64, 32):
        tiling = Tiling.of(norm, 256, tile_bytes)
        for cluster in (1, 2, 4, 8):
            is_short = norm.rows * tile_bytes <= cluster * _SHORT_BLOCK_BYTES
            fills = tiling.tiles * cluster >= 0.7 * device.multiprocessors
            fits = resident_bytes(norm, 256, tiling, cluster) <= device.shared_bytes // 2
            if fits and (is_short or fills):
                yield Config("resident", threads=256, tile_bytes=tile_bytes, cluster=cluster)


def resembles(plan: Plan, default: Plan) -> bool:
    """Whether a plan has the default's number of launches, and about its threads in the first."""
    ours, theirs = (
        math.prod((*each.launches[0].grid_xyz, *each.launches[0].block_xyz))
        for each in (plan, default)
    )
    return len(plan.launches) == len(default.launches) and theirs <= 2 * ours <= 8 * theirs

"""The configs for problems that have not been tuned.

Batch norm's rules follow times on an H100. Group norm shares them, and adds one from the bytes that
each algorithm moves.
"""

import itertools
from collections.abc import Iterator

from autotune import Config, Device
from autotune.plugins.norm.algorithms import blocks_per_tile, resident_bytes
from autotune.plugins.norm.launches import Tiling, has_narrow_groups
from autotune.plugins.norm.problems import Forward, GroupNorm, Problem

_SHORT_BLOCK_BYTES = 32 << 10  # A block moves this much of x in the time that a launch would cost.
_MOST_MERGED = 16  # A thread of `two_kernel` reads this many partials in one trip to the L2.
_CACHED_SHARE = 0.4  # The L2 keeps an x of up to this share of it from one pass to the next.


def default(norm: Problem, device: Device) -> Iterator[Config]:
    is_cached = norm.data.nbytes < _CACHED_SHARE * device.l2_bytes
    if has_narrow_groups(norm):
        if is_cached:
            yield from _resident(norm, device)
            yield from _two_kernel(norm, device)
        elif isinstance(norm, GroupNorm):
            yield from _resident_in_waves(norm, device)
    if not is_cached and norm.training:
        yield _streamed(norm)
    elif not is_cached and isinstance(norm, Forward):
        yield Config("three_kernel", occupancy=1024, loads=4, steps=4)
    yield Config("three_kernel")


def _two_kernel(norm: Problem, device: Device) -> Iterator[Config]:
    tile_bytes = 128 if 256 <= norm.channels * norm.data.itemsize < 2048 else 256
    tiling = Tiling.of(norm, 512, tile_bytes, whole_groups=True)
    partials = blocks_per_tile(norm, device, tiling, 1) * tiling.lanes * norm.vector
    if partials <= _MOST_MERGED * 512 or not norm.training:
        yield Config("two_kernel", threads=512, tile_bytes=tile_bytes)


def _streamed(norm: Problem) -> Config:
    """Both passes read from memory. The fewer tensors they read, the more threads they need."""
    common = {"evict_first": False, "prefetch_mb": 8, "steps": 4}
    if not isinstance(norm, Forward):
        return Config("three_kernel", threads=256, **common)
    if norm.residual:
        return Config("three_kernel", threads=512, **common)
    return Config("three_kernel", threads=512, occupancy=1024, loads=4, **common)


def _resident(norm: Problem, device: Device) -> Iterator[Config]:
    """The smallest cluster that leaves each block little, or else the largest that has room.

    Blocks that share a multiprocessor, or tiles under two sectors wide, lose to two launches.
    """
    threads, tile_bytes = 256, 64
    tiling = Tiling.of(norm, threads, tile_bytes, whole_groups=True)
    for cluster in (1, 2, 4, 8):
        share = tiling.columns(norm) * cluster / device.multiprocessors
        is_short = (
            norm.rows * max(tile_bytes, tiling.lanes * norm.vector * norm.data.itemsize)
            <= cluster * _SHORT_BLOCK_BYTES
        )
        if is_short or (0.45 if cluster == 8 else 0.5) < share <= 1:
            yield Config("resident", threads=threads, tile_bytes=tile_bytes, cluster=cluster)


def _resident_in_waves(norm: Problem, device: Device) -> Iterator[Config]:
    """A cluster needs only one sample's rows, so even a large x may be read just once.

    A block first reads and then writes, so memory stays busy only if a multiprocessor holds two.
    """
    threads = 256
    for tile_bytes, cluster in itertools.product((128, 64), (1, 2, 4, 8)):
        tiling = Tiling.of(norm, threads, tile_bytes, whole_groups=True)
        fits_twice = 2 * resident_bytes(norm, threads, tiling, cluster) <= device.shared_bytes
        if fits_twice and tiling.columns(norm) * cluster >= device.multiprocessors:
            yield Config("resident", threads=threads, tile_bytes=tile_bytes, cluster=cluster)

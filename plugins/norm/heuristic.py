"""The configs for problems that have not been tuned. The rules follow times on an H100."""

import itertools
from collections.abc import Iterator

from autotune import Config, Device
from autotune.plugins.norm.algorithms import KEPT_SHARE, blocks_per_tile, kept_bytes, resident_bytes
from autotune.plugins.norm.launches import SECTOR_BYTES, Tiling, ceil_div, has_narrow_groups
from autotune.plugins.norm.problems import Forward, GroupBackward, GroupNorm, Problem

_SHORT_BLOCK_BYTES = 32 << 10  # A block moves this much of x in the time that a launch would cost.
_MOST_MERGED = 16  # A thread of `two_kernel` reads this many partials in one trip to the L2.
_LINE_BYTES = 128
_SMALL_BYTES = 4 << 20
_LEAST_KEPT_BYTES = 48 << 10
_ENOUGH_BLOCKS = 0.85  # With this share of the blocks that could run, memory is kept busy.
_CACHED_SHARE = 0.4  # The L2 keeps an x of up to this share of it from one pass to the next.


def default(norm: Problem, device: Device) -> Iterator[Config]:
    nbytes = norm.data.nbytes
    is_cached = nbytes < _CACHED_SHARE * device.l2_bytes
    # `resident` would sum over the samples afterwards, and not while its second pass runs.
    is_streamed = not is_cached or (isinstance(norm, GroupBackward) and nbytes > _SMALL_BYTES)
    if has_narrow_groups(norm):
        if not is_streamed:
            yield from _resident(norm, device)
            yield from _two_kernel(norm, device)
        elif isinstance(norm, GroupNorm) and nbytes > KEPT_SHARE * device.l2_bytes:
            yield from _resident_in_waves(norm, device)
    if is_streamed and norm.training:
        yield _streamed(norm, device)
    elif is_streamed and isinstance(norm, Forward):
        yield Config("three_kernel", occupancy=1024, loads=4, steps=4)
    yield Config("three_kernel")


def _two_kernel(norm: Problem, device: Device) -> Iterator[Config]:
    tile_bytes = 128 if 256 <= norm.channels * norm.data.itemsize < 2048 else 256
    tiling = Tiling.of(norm, 512, tile_bytes, whole_groups=True)
    partials = blocks_per_tile(norm, device, tiling, 1) * tiling.lanes * norm.vector
    if partials <= _MOST_MERGED * 512 or not norm.training:
        yield Config("two_kernel", threads=512, tile_bytes=tile_bytes)


def _streamed(norm: Problem, device: Device) -> Config:
    """Both passes read from memory. The fewer tensors they read, the more threads they need."""
    is_forward = isinstance(norm, Forward)
    is_lean = is_forward and not norm.residual
    threads, occupancy = 512 if is_forward else 256, 1024 if is_lean else 512

    def merit(tile_bytes: int) -> float:
        """A first pass should fill the device, with tiles of whole cache lines."""
        tiling = Tiling.of(norm, threads, tile_bytes)
        slots = occupancy // threads * device.multiprocessors
        blocks = tiling.columns(norm) * blocks_per_tile(norm, device, tiling, occupancy // threads)
        is_ragged = tiling.tiles > 1 and _tile_bytes(norm, tiling) % _LINE_BYTES
        return min(blocks / (ceil_div(blocks, slots) * slots), _ENOUGH_BLOCKS) - 0.15 * bool(
            is_ragged
        )

    return Config(
        "three_kernel",
        threads=threads,
        occupancy=occupancy,
        loads=4 if is_lean else 8,
        tile_bytes=max((256, 128, 512), key=merit),
        evict_first=is_lean and norm.data.nbytes < 2 * device.l2_bytes,
        prefetch_mb=8,
        steps=4,
        spare_l2=True,
    )


def _tile_bytes(norm: Problem, tiling: Tiling) -> int:
    return tiling.lanes * norm.vector * norm.data.itemsize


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

    A block first reads and then writes, so memory is busiest if a multiprocessor holds two. They
    must be long enough to repay their merging. Otherwise a small cluster of longer ones will do.
    """
    threads = 256
    options = [
        (tile_bytes, tiling, cluster)
        for tile_bytes in (128, 256, 64)
        if _is_efficient(norm, tiling := Tiling.of(norm, threads, tile_bytes, whole_groups=True))
        for cluster in (1, 2, 4, 8)
        if tiling.columns(norm) * cluster >= device.multiprocessors
        and (cluster == 1 or kept_bytes(norm, threads, tiling, cluster) > _LEAST_KEPT_BYTES)
    ]
    for at_once, (tile_bytes, tiling, cluster) in itertools.product((2, 1), options):
        fits = at_once * resident_bytes(norm, threads, tiling, cluster) <= device.shared_bytes
        if fits and (at_once == 2 or cluster <= 2):
            yield Config("resident", threads=threads, tile_bytes=tile_bytes, cluster=cluster)


def _is_efficient(norm: Problem, tiling: Tiling) -> bool:
    """Groups such as 10 channels make narrow tiles share their sectors, which is slow to write."""
    nbytes = _tile_bytes(norm, tiling)
    return nbytes % SECTOR_BYTES == 0 or nbytes > _LINE_BYTES or tiling.tiles == 1

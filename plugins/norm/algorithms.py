"""Three ways to launch a norm, in either direction: as one kernel, two or three.

Every way makes a first pass for each channel's sums, and a second that uses them. With frozen
statistics the forward has no first pass, and the backward no second. A group norm's backward
ends with one more small launch, which sums the parameters' gradients over the samples.
"""

from autotune import Algorithm, Device, Divisor, Launch, Plan, Tensor, require
from autotune.plugins.norm.launches import (
    WIDEST_TILE,
    Tiling,
    ceil_div,
    has_narrow_groups,
    head,
    kernel,
    operands,
)
from autotune.plugins.norm.problems import Backward, Forward, GroupBackward, GroupNorm, Problem

_LONGEST_SUM = 1024  # No thread adds more rows than this, which bounds the rounding error.
_GRID_LIMIT = 65535
_FINALIZE_THREADS, _MOST_MERGING_THREADS = 256, 512
_FINALIZE_CHANNELS = 8
_WARP = 32
KEPT_SHARE = 0.56  # Of the L2, for the end of a first pass. On an H100, more is slower.


def resident(
    norm: Problem, device: Device, threads: int, tile_bytes: int, cluster: int, prefetch_mb: int
) -> Plan:
    """One launch, which reads each tensor once. A cluster keeps its channels in shared memory."""
    require(norm.training, "frozen statistics need only one pass")
    cumulative = isinstance(norm, Forward) and norm.cumulative
    require(not cumulative, "every block would read the count of batches while one changes it")
    require(has_narrow_groups(norm), "whole groups do not fit in a tile")
    tiling = Tiling.of(norm, threads, tile_bytes, whole_groups=True)
    require(
        resident_bytes(norm, threads, tiling, cluster) <= device.shared_bytes,
        "the rows do not fit in the cluster's shared memory",
    )
    # Shared memory is quick, and a short loop starts sooner.
    streams = norm.residual or norm.mask or (isinstance(norm, Backward) and norm.second_grad)
    workspace = _partials(norm, cluster) if isinstance(norm, GroupBackward) else {}
    launch = Launch(
        kernel("resident", norm, device, threads, loads=8 if streams else 2, evict_first=True),
        (tiling.columns(norm), cluster),
        tiling.block,
        (
            *operands(norm, tiling.tiles),
            tiling.split(norm, cluster),
            head(norm, device, prefetch_mb),
            next(iter(workspace), None),
        ),
        kept_bytes(norm, threads, tiling, cluster),
        overlap=True,
        cluster=(1, cluster),
    )
    return Plan([launch, *_sum_samples(norm, device, cluster, follows_apply=False)], workspace)


def resident_bytes(norm: Problem, threads: int, tiling: Tiling, cluster: int) -> int:
    """A bound on one block's shared memory: the rows that it keeps, and the tables of merge.cuh."""
    reals = 2 * norm.vector * (threads + 2) + 3 * threads
    reals += ((4 if isinstance(norm, GroupNorm) else 2) + _coefficients(norm)) * WIDEST_TILE
    return kept_bytes(norm, threads, tiling, cluster) + reals * norm.statistic.itemsize + 64


def kept_bytes(norm: Problem, threads: int, tiling: Tiling, cluster: int) -> int:
    vectors = tiling.steps(norm, cluster) * threads * (2 if isinstance(norm, Backward) else 1)
    return vectors * norm.vector * norm.data.itemsize


def two_kernel(
    norm: Problem,
    device: Device,
    threads: int,
    tile_bytes: int,
    occupancy: int,
    loads: int,
    evict_first: bool,
    prefetch_mb: int,
) -> Plan:
    """A launch for each pass, on one grid. Every block of the second merges its tile's partials."""
    require(norm.training or isinstance(norm, Forward), "there is no second pass to merge in")
    require(has_narrow_groups(norm), "whole groups do not fit in a tile")
    tiling = Tiling.of(norm, threads, tile_bytes, whole_groups=True)
    blocks = blocks_per_tile(norm, device, tiling, occupancy // threads)
    first = _first_pass(norm, device, threads, tiling, blocks, loads, evict_first, prefetch_mb)
    split = tiling.split(norm, blocks)
    second = Launch(
        kernel(
            "apply", norm, device, threads, loads=loads, evict_first=evict_first, finalizes=True
        ),
        (tiling.columns(norm), blocks),
        tiling.block,
        (*operands(norm, tiling.tiles), split, split, next(iter(first.workspace), None)),
        overlap=True,
    )
    return Plan([*first.launches, second, *_sum_samples(norm, device, blocks)], first.workspace)


def three_kernel(
    norm: Problem,
    device: Device,
    threads: int,
    tile_bytes: int,
    occupancy: int,
    loads: int,
    steps: int,
    evict_first: bool,
    prefetch_mb: int,
    spare_l2: bool,
) -> Plan:
    """A small launch merges the partials, so the second pass can have many short blocks."""
    tiling = Tiling.of(norm, threads, tile_bytes)
    blocks = blocks_per_tile(norm, device, tiling, occupancy // threads)
    first = _first_pass(
        norm, device, threads, tiling, blocks, loads, evict_first, prefetch_mb, spare_l2
    )
    reduced = tiling.split(norm, blocks)
    launches = [
        *first.launches,
        _finalize(norm, device, reduced, next(iter(first.workspace), None)),
    ]
    if norm.training or isinstance(norm, Forward):
        tiling = Tiling.of_whole_rows(norm, threads)
        run = max(steps, ceil_div(tiling.steps(norm), _GRID_LIMIT))
        second = Launch(
            kernel(
                "apply",
                norm,
                device,
                threads,
                loads=loads,
                evict_first=evict_first,
                spares_l2=spare_l2,
            ),
            (tiling.columns(norm), 1, ceil_div(tiling.steps(norm), run)),
            tiling.block,
            (*operands(norm, tiling.tiles), tiling.split(norm, 1, run), reduced, "table"),
            overlap=True,
        )
        launches.append(second)
    launches += _sum_samples(norm, device, blocks)
    table = Tensor((norm.samples * _coefficients(norm), norm.channels), norm.real)
    return Plan(launches, {**first.workspace, "table": table})


def blocks_per_tile(norm: Problem, device: Device, tiling: Tiling, per_multiprocessor: int) -> int:
    """As many as run at once, since a few more would run alone afterwards."""
    at_once = per_multiprocessor * device.multiprocessors // max(tiling.columns(norm), 1)
    steps = tiling.steps(norm)
    return min(max(min(at_once, steps), ceil_div(steps, _LONGEST_SUM), 1), _GRID_LIMIT)


def _first_pass(
    norm: Problem,
    device: Device,
    threads: int,
    tiling: Tiling,
    blocks: int,
    loads: int,
    evict_first: bool,
    prefetch_mb: int,
    spare_l2: bool = False,
) -> Plan:
    if isinstance(norm, Forward) and not norm.training:
        return Plan([])
    evict_first &= isinstance(norm, Backward)  # The forward reads nothing here for the last time.
    kept = KEPT_SHARE * device.l2_bytes / max(norm.data.nbytes * len(read_twice(norm)), 1)
    launch = Launch(
        kernel(
            "reduce",
            norm,
            device,
            threads,
            loads=loads,
            evict_first=evict_first,
            spares_l2=spare_l2,
        ),
        (tiling.columns(norm), blocks),
        tiling.block,
        (
            *operands(norm, tiling.tiles),
            tiling.split(norm, blocks),
            "partials",
            head(norm, device, prefetch_mb),
            round(min(kept, 1) * tiling.steps(norm, blocks)),
        ),
        overlap=True,
    )
    return Plan([launch], _partials(norm, blocks))


def _finalize(
    norm: Problem, device: Device, reduced: tuple[int, ...], partials: str | None
) -> Launch:
    if isinstance(norm, GroupNorm):
        name, tiles, threads = "finalize_groups", norm.groups, _MOST_MERGING_THREADS
        block = _threads_for(ceil_div(reduced[0] * norm.group_width, 2)), 1
    else:
        narrow = Tiling.of(norm, _FINALIZE_THREADS, _FINALIZE_CHANNELS * norm.data.itemsize)
        name, tiles, block, threads = "finalize", narrow.tiles, narrow.block, _FINALIZE_THREADS
    return Launch(
        kernel(name, norm, device, threads),
        norm.samples * tiles,
        block,
        (*operands(norm, tiles), reduced, partials, "table"),
        overlap=True,
    )


def _sum_samples(
    norm: Problem, device: Device, blocks: int, follows_apply: bool = True
) -> list[Launch]:
    if not isinstance(norm, GroupBackward):
        return []
    count = norm.samples * blocks
    launch = Launch(
        kernel("sum_samples", norm, device, _MOST_MERGING_THREADS),
        norm.channels,
        _threads_for(count),
        (
            *operands(norm, norm.channels),
            "partials",
            count,
            Divisor(blocks),
            follows_apply and norm.data.size > 0,
        ),
        overlap=True,
    )
    return [launch]


def _threads_for(partials: int) -> int:
    """A block that `block_reduce` accepts, with a thread for each partial if it can have."""
    return min(max(1 << (partials - 1).bit_length(), _WARP), _MOST_MERGING_THREADS)


def _partials(norm: Problem, blocks: int) -> dict[str, Tensor]:
    return {"partials": Tensor((norm.samples * blocks, norm.channels, 2), norm.real)}


def read_twice(norm: Problem) -> list[str]:
    if not norm.training:
        return []
    return ["x"] if isinstance(norm, Forward) else ["x", "grad"]


def _coefficients(norm: Problem) -> int:
    return 3 if isinstance(norm, Forward) else 5


_THREADS = (256, 512)
_PASSES = {
    "threads": _THREADS,
    "tile_bytes": (512, 256, 128, 64),
    "occupancy": (512, 1024, 2048),
    "loads": (8, 4),
    "evict_first": (True, False),
    "prefetch_mb": (2, 0, 8),
}
ALGORITHMS = {
    "three_kernel": Algorithm(
        three_kernel,
        {**_PASSES, "steps": (8, 4, 16, 32), "spare_l2": (False, True)},
    ),
    "two_kernel": Algorithm(two_kernel, _PASSES),
    "resident": Algorithm(
        resident,
        {
            "threads": _THREADS,
            "tile_bytes": (32, 64, 128, 16, 256, 512),
            "cluster": (1, 2, 4, 8),
            "prefetch_mb": (2, 0, 8, 32),
        },
    ),
}

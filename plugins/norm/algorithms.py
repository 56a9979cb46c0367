"""Three ways to launch a batch norm, in either direction: as one kernel, two or three.

Every way makes a first pass for each channel's sums, and a second that uses them. With frozen
statistics the forward has no first pass, and the backward no second.
"""

from autotune import Algorithm, Device, Launch, Plan, Tensor, require
from autotune.plugins.norm.launches import WIDEST_TILE, Tiling, ceil_div, head, kernel, operands
from autotune.plugins.norm.problems import Backward, Forward, Problem

_LONGEST_SUM = 1024  # No thread adds more rows than this, which bounds the rounding error.
_GRID_LIMIT = 65535
_FINALIZE_THREADS = 256
_FINALIZE_CHANNELS = 8
_COEFFICIENTS = {Forward: 3, Backward: 5}


def resident(
    norm: Problem, device: Device, threads: int, tile_bytes: int, cluster: int, prefetch_mb: int
) -> Plan:
    """One launch, which reads each tensor once. A cluster keeps its channels in shared memory."""
    require(norm.training, "frozen statistics need only one pass")
    cumulative = isinstance(norm, Forward) and norm.cumulative
    require(not cumulative, "every block would read the count of batches while one changes it")
    tiling = Tiling.of(norm, threads, tile_bytes)
    require(
        resident_bytes(norm, threads, tiling, cluster) <= device.shared_bytes,
        "the rows do not fit in the cluster's shared memory",
    )
    # Shared memory is quick, and a short loop starts sooner.
    streams = norm.residual or norm.mask or (isinstance(norm, Backward) and norm.second_grad)
    launch = Launch(
        kernel("resident", norm, device, threads, loads=8 if streams else 2, evict_first=True),
        (tiling.tiles, cluster),
        tiling.block,
        (*operands(norm), tiling.split(norm, cluster), head(norm, device, prefetch_mb)),
        _kept_bytes(norm, threads, tiling, cluster),
        overlap=True,
        cluster=(1, cluster),
    )
    return Plan([launch])


def resident_bytes(norm: Problem, threads: int, tiling: Tiling, cluster: int) -> int:
    """A bound on one block's shared memory: the rows that it keeps, and the tables of merge.cuh."""
    reals = 2 * norm.vector * (threads + 2) + 3 * threads
    reals += (2 + _COEFFICIENTS[type(norm)]) * WIDEST_TILE
    return _kept_bytes(norm, threads, tiling, cluster) + reals * norm.statistic.itemsize + 64


def _kept_bytes(norm: Problem, threads: int, tiling: Tiling, cluster: int) -> int:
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
    tiling = Tiling.of(norm, threads, tile_bytes)
    blocks = blocks_per_tile(norm, device, tiling, occupancy // threads)
    first = _first_pass(norm, device, threads, tiling, blocks, loads, evict_first, prefetch_mb)
    split = tiling.split(norm, blocks)
    second = Launch(
        kernel(
            "apply", norm, device, threads, loads=loads, evict_first=evict_first, finalizes=True
        ),
        (tiling.tiles, blocks),
        tiling.block,
        (*operands(norm), split, split, next(iter(first.workspace), None)),
        overlap=True,
    )
    return Plan([*first.launches, second], first.workspace)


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
) -> Plan:
    """A small launch merges the partials, so the second pass can have many short blocks."""
    tiling = Tiling.of(norm, threads, tile_bytes)
    blocks = blocks_per_tile(norm, device, tiling, occupancy // threads)
    first = _first_pass(norm, device, threads, tiling, blocks, loads, evict_first, prefetch_mb)
    reduced = tiling.split(norm, blocks)
    narrow = Tiling.of(norm, _FINALIZE_THREADS, _FINALIZE_CHANNELS * norm.data.itemsize)
    finalize = Launch(
        kernel("finalize", norm, device, _FINALIZE_THREADS),
        narrow.tiles,
        narrow.block,
        (*operands(norm), reduced, next(iter(first.workspace), None), "table"),
        overlap=True,
    )
    launches = [*first.launches, finalize]
    if norm.training or isinstance(norm, Forward):
        run = max(steps, ceil_div(tiling.steps(norm), _GRID_LIMIT))
        second = Launch(
            kernel("apply", norm, device, threads, loads=loads, evict_first=evict_first),
            (tiling.tiles, 1, ceil_div(tiling.steps(norm), run)),
            tiling.block,
            (*operands(norm), tiling.split(norm, 1, run), reduced, "table"),
            overlap=True,
        )
        launches.append(second)
    table = Tensor((_COEFFICIENTS[type(norm)], norm.channels), norm.statistic.dtype)
    return Plan(launches, {**first.workspace, "table": table})


def blocks_per_tile(norm: Problem, device: Device, tiling: Tiling, per_multiprocessor: int) -> int:
    """As many as run at once, since a few more would run alone afterwards."""
    at_once = per_multiprocessor * device.multiprocessors // tiling.tiles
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
) -> Plan:
    if isinstance(norm, Forward) and not norm.training:
        return Plan([])
    evict_first &= isinstance(norm, Backward)  # The forward reads nothing here for the last time.
    launch = Launch(
        kernel("reduce", norm, device, threads, loads=loads, evict_first=evict_first),
        (tiling.tiles, blocks),
        tiling.block,
        (*operands(norm), tiling.split(norm, blocks), "partials", head(norm, device, prefetch_mb)),
        overlap=True,
    )
    return Plan([launch], {"partials": Tensor((blocks, norm.channels, 2), norm.statistic.dtype)})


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
    "three_kernel": Algorithm(three_kernel, {**_PASSES, "steps": (8, 4, 16, 32)}),
    "two_kernel": Algorithm(two_kernel, _PASSES),
    "resident": Algorithm(
        resident,
        {
            "threads": _THREADS,
            "tile_bytes": (32, 64, 128, 16),
            "cluster": (1, 2, 4, 8),
            "prefetch_mb": (2, 0, 8, 32),
        },
    ),
}

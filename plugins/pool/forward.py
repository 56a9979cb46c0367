"""The forward algorithms."""

import math
from pathlib import Path

from autotune import Algorithm, Device, Launch, Plan, Source, Tensor, require
from autotune.plugins.pool.layout import (
    PREFETCH_MB,
    THREADS,
    VECTORS,
    Layout,
    ceil_div,
    head,
    is_global,
    sliding_axes,
)
from autotune.plugins.pool.problems import Pool

_WINDOW = Source(Path(__file__).with_name("window.cu"))
_REDUCE = Source(Path(__file__).with_name("reduce.cu"))

_MOST_UNROLLED_LOADS = 64
_MOST_RESULTS = 32  # One thread's registers hold this many results.
_ROUNDS_PER_MERGE = 4  # Launching a merge takes about as long as this many rounds of loads.
_LONGEST_SUM = 4096  # One thread's float32 sum of more terms loses too much precision.


def window(
    pool: Pool, device: Device, tile: int, vector: int, threads: int, prefetch_mb: int
) -> Plan:
    axes = first, *rest = sliding_axes(pool)
    rows = (tile - 1) * first.stride + first.extent
    loads = rows * math.prod(axis.kernel for axis in rest)
    require(loads <= _MOST_UNROLLED_LOADS, "the window is too large to unroll")
    require(tile * vector <= _MOST_RESULTS, "the tile does not fit in registers")
    require(tile <= first.outputs, "the tile is longer than the output")
    steps = [ceil_div(first.outputs, tile), *(axis.outputs for axis in rest)]
    layout = Layout(pool, device, axes, steps, vector, threads, pool.writes_indices)
    kernel = layout.kernel(_WINDOW, "pool_window", TILE=tile)
    prefetched = head(device, pool.input.pitched(pool.x_pitch), prefetch_mb)
    args = ("x", "y", layout.indices, layout.shape, prefetched)
    return Plan([Launch(kernel, layout.blocks, threads, args, overlap=True)])


def direct(pool: Pool, device: Device, tile: int, vector: int, threads: int) -> Plan:
    """One thread for each output vector."""
    require(pool.taps <= _LONGEST_SUM, "the window is too large for one thread")
    require(tile == 1 or tile <= pool.taps, "the tile is larger than the window")
    return _reduce(_outputs(pool, device, vector, threads), tile, lanes=threads, splits=1)


def split(pool: Pool, device: Device, tile: int, vector: int, threads: int, waves: int) -> Plan:
    """Many threads for each output vector, in about `waves` blocks for each multiprocessor."""
    layout = _outputs(pool, device, vector, threads)
    lanes = min(32, 1 << (max(pool.channels // vector, 1) - 1).bit_length())
    taps_per_round = threads // lanes * tile
    require(taps_per_round <= 2 * pool.taps, "the window is too small to share")
    rounds = ceil_div(pool.taps, taps_per_round)
    wanted = waves * device.multiprocessors // max(ceil_div(layout.items, lanes), 1)
    useful = min(wanted, rounds) if rounds > _ROUNDS_PER_MERGE else 1
    splits = max(useful, min(ceil_div(rounds * tile, _LONGEST_SUM), 65535))
    return _reduce(layout, tile, lanes, splits)


def _outputs(pool: Pool, device: Device, vector: int, threads: int) -> Layout:
    steps = [axis.outputs for axis in pool.axes]
    return Layout(pool, device, pool.axes, steps, vector, threads, pool.writes_indices)


def _reduce(layout: Layout, tile: int, lanes: int, splits: int) -> Plan:
    pool, threads = layout.pool, layout.threads
    defines = {"TILE": tile, "LANES": lanes, "SPLIT": splits > 1, "GLOBAL": is_global(pool)}
    blocks = ceil_div(layout.items, lanes)
    args = ("x", "y", layout.indices, "partials" if splits > 1 else None, layout.shape)
    kernel = layout.kernel(_REDUCE, "pool_reduce", **defines)
    reduce = Launch(kernel, (blocks, splits), threads, args, overlap=True)
    if splits == 1:
        return Plan([reduce])
    kernel = layout.kernel(_REDUCE, "pool_merge", **defines | {"TILE": 1})
    merge_args = ("partials", splits, "y", layout.indices, layout.shape)
    merge = Launch(kernel, blocks, threads, merge_args, overlap=True)
    # A partial result is a sum, or a maximum with its position in a field that is no wider.
    partials = (splits, layout.items, 1 + pool.is_max, layout.vector)
    dtype = "float64" if pool.dtype == "float64" else "float32"
    return Plan([reduce, merge], {"partials": Tensor(partials, dtype)})


ALGORITHMS = {
    "window": Algorithm(
        window,
        {"tile": (1, 2, 4, 8), "vector": VECTORS, "threads": THREADS, "prefetch_mb": PREFETCH_MB},
    ),
    "direct": Algorithm(direct, {"tile": (1, 4), "vector": VECTORS, "threads": (256, 128)}),
    "split": Algorithm(
        split, {"tile": (4, 8), "vector": VECTORS, "threads": (256, 512), "waves": (8, 4, 16, 32)}
    ),
}

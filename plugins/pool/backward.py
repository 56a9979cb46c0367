"""The backward algorithms. All gather, so each input's gradient is added up in a fixed order."""

import math
from pathlib import Path

from autotune import Algorithm, Device, Launch, Plan, Source, require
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

_CELLS = Source(Path(__file__).with_name("cells.cu"))
_GATHER = Source(Path(__file__).with_name("gather.cu"))
_BROADCAST = Source(Path(__file__).with_name("broadcast.cu"))

_MOST_UNROLLED_STORES = 32
_MOST_GRADIENTS = 80  # One thread's registers hold this many gradients.
_MOST_NARROW_TERMS = 1024  # A longer sum in float32, term by term, drifts out of the tolerance.


def cells(
    pool: Pool, device: Device, tile: int, vector: int, threads: int, prefetch_mb: int
) -> Plan:
    axes = sliding_axes(pool)
    tiles = [tile, 1, 1][: len(axes)]
    pairs = list(zip(axes, tiles, strict=True))
    stores = math.prod(axis.stride * count for axis, count in pairs)
    gradients = math.prod((axis.extent - 1) // axis.stride + count for axis, count in pairs)
    require(stores <= _MOST_UNROLLED_STORES, "the stride is too large to unroll")
    require(gradients * max(vector, 2) <= _MOST_GRADIENTS, "the windows do not fit in registers")
    require(tile <= axes[0].outputs, "the tile is longer than the output")
    steps = [ceil_div(axis.size + axis.padding, axis.stride * count) for axis, count in pairs]
    layout = Layout(pool, device, axes, steps, vector, threads, pool.is_max)
    return _plan(_CELLS, layout, tile, head(device, pool.output, prefetch_mb))


def gather(pool: Pool, device: Device, tile: int, vector: int, threads: int) -> Plan:
    first, *rest = pool.size
    require(tile <= first, "the tile is longer than the input")
    steps = [ceil_div(first, tile), *rest]
    layout = Layout(pool, device, pool.axes, steps, vector, threads, pool.is_max)
    overlap = math.prod(ceil_div(a.outputs * a.most_taps, a.size) for a in pool.axes)
    return _plan(_GATHER, layout, tile, LONG_SUMS=overlap > _MOST_NARROW_TERMS)


def broadcast(pool: Pool, device: Device, tile: int, vector: int, threads: int) -> Plan:
    require(is_global(pool), "the window is not the whole plane")
    plane = math.prod(pool.size)
    require(tile <= plane, "the tile is larger than the input")
    layout = Layout(pool, device, pool.axes, [ceil_div(plane, tile)], vector, threads, pool.is_max)
    return _plan(_BROADCAST, layout, tile)


def _plan(source: Source, layout: Layout, tile: int, *more_args: int, **defines: int) -> Plan:
    kernel = layout.kernel(source, f"pool_{source.path.stem}", TILE=tile, **defines)
    args = ("grad", layout.indices, "grad_x", layout.shape, *more_args)
    return Plan([Launch(kernel, layout.blocks, layout.threads, args, overlap=True)])


ALGORITHMS = {
    "gather": Algorithm(gather, {"tile": (1, 4), "vector": VECTORS, "threads": (256, 128)}),
    "cells": Algorithm(
        cells,
        {"tile": (1, 2, 4), "vector": VECTORS, "threads": THREADS, "prefetch_mb": PREFETCH_MB},
    ),
    "broadcast": Algorithm(
        broadcast, {"tile": (1, 2, 4, 8), "vector": VECTORS, "threads": THREADS}
    ),
}

"""The algorithms of tile.cuh: two for a few taps, and two for band matrices of any width."""

import math

from autotune import Algorithm, Device, Launch, Plan, Tensor, ctype, require
from autotune.plugins.resize import staged
from autotune.plugins.resize.layout import Layout, View, real_dtype, source
from autotune.plugins.resize.problems import Resize
from autotune.plugins.resize.tables import Tables

_BANDED = source("banded.cu")
_FEW_TAPS = {name: source(f"{name}.cu") for name in ("direct", "rolling")}

_MOST_TAPS = 8
_MOST_LOADS = 36  # One thread's registers hold this many beside their offsets and weights.


def direct(problem: Resize, device: Device, **tile: int) -> Plan:
    return _few_taps(problem, device, "direct", **tile)


def rolling(problem: Resize, device: Device, **tile: int) -> Plan:
    require(len(problem.size) > 1, "there are no rows to share")
    return _few_taps(problem, device, "rolling", **tile)


def banded(
    problem: Resize,
    device: Device,
    sums: int,
    loads: tuple[int, int],
    ahead: int,
    **tile: int,
) -> Plan:
    """All axes in one launch."""
    tables = _tables(problem)
    layout = Layout(problem, device, View.whole(problem), **tile)
    launch = _banded(layout, tables, problem.names, sums, loads, ahead)
    return Plan([*tables.launches, launch], tables.workspace)


def separable(problem: Resize, device: Device, vector: int, rows: int, threads: int) -> Plan:
    """One launch for each axis, outermost first. It has more threads, where spans are long."""
    rank = len(problem.size)
    require(rank > 1, "there is only one axis")
    tables, real = _tables(problem), real_dtype(problem)
    before, after = problem.source.shape, problem.destination.shape
    between = [Tensor(after[: n + 1] + before[n + 1 :], real) for n in range(1, rank)]
    stages = [problem.source, *between, problem.destination]
    names = [problem.names[0], *(f"between{n}" for n in range(1, rank)), problem.names[1]]
    launches = tables.launches
    for axis in range(rank):
        view, last = (
            _one_axis(stages[axis], stages[axis + 1], axis, problem.pitch),
            axis == rank - 1,
        )
        fitting = min(vector, 16 // view.source.itemsize)
        layout = Layout(problem, device, view, fitting, 1 if last else rows, threads)
        sums, loads = (1, (1, 4)) if last else (min(rows, 4), (8, 1))
        launches.append(_banded(layout, tables, (names[axis], names[axis + 1]), sums, loads))
    return Plan(launches, tables.workspace | dict(zip(names[1:-1], between, strict=True)))


def _few_taps(problem: Resize, device: Device, name: str, **tile: int) -> Plan:
    layout = Layout(problem, device, View.whole(problem), **tile)
    if problem.has_fixed_taps:
        tables, counts = Tables(problem, []), [problem.filter_taps for _ in problem.axes]
    else:
        require(problem.filter != "nearest", "the nearest pixel's gradient has no tables")
        tables = _tables(problem)
        counts = [max(axis.width(problem.radius, problem.is_backward), 2) for axis in problem.axes]
    deep, high, wide = taps = (1, 1, *counts)[-3:]
    loads = deep * (high if name == "direct" else 1) * wide * layout.vector // layout.group
    require(max(taps) <= _MOST_TAPS and loads <= _MOST_LOADS, "the taps do not fit in registers")
    value = problem.dtype if problem.filter == "nearest" else real_dtype(problem)
    macros = {"VALUE": ctype(value), "TAPS": taps, "TABLES": not problem.has_fixed_taps}
    kernel = layout.kernel(_FEW_TAPS[name], f"interpolate_{name}", **macros)
    args = *problem.names, layout.shape, tables.argument(layout.view.resampled)
    launch = Launch(kernel, layout.blocks, layout.threads, args, overlap=True)
    return Plan([*tables.launches, launch], tables.workspace)


def _tables(problem: Resize) -> Tables:
    require(problem.is_backward or problem.antialias, "the number of taps is fixed")
    require(problem.is_backward or problem.filter != "nearest", "the image is only copied")
    return Tables(problem, [problem.is_backward] * len(problem.size))


def _banded(
    layout: Layout,
    tables: Tables,
    names: tuple[str, str],
    sums: int,
    loads: tuple[int, int],
    ahead: int = 0,
) -> Launch:
    require(sums <= layout.rows, "the tile has fewer rows than sums")
    in_flight = math.prod(loads) * layout.vector // layout.group
    require(in_flight <= _MOST_LOADS, "the loads do not fit in registers")
    macros = {"SUMS": sums, "ROW_LOADS": loads[0], "COLUMN_LOADS": loads[1], "AHEAD": ahead}
    kernel = layout.kernel(_BANDED, "resize_banded", **macros)
    args = *names, layout.shape, tables.argument(layout.view.resampled)
    return Launch(kernel, layout.blocks, layout.threads, args, overlap=True)


def _one_axis(source: Tensor, destination: Tensor, axis: int, pitch: int) -> View:
    """The last axis stands as the width. Any other is the height, above one long row."""
    last = axis == len(source.shape) - 3

    def seen(tensor: Tensor) -> Tensor:
        *spatial, channels = tensor.shape
        outer, size = math.prod(spatial[: axis + 1]), spatial[axis + 1]
        rest = (1, size) if last else (size, math.prod(spatial[axis + 2 :]))
        return Tensor((outer, 1, *rest, channels), tensor.dtype)

    resampled = (None, None, axis) if last else (None, axis, None)
    return View(seen(source), seen(destination), resampled, pitch if last else 0)


_THREADS = {"vector": (4, 8, 2, 1), "threads": (128, 256, 64)}
_TILE = {**_THREADS, "rows": (4, 1, 2, 8, 16, 32, 64), "prefetch_mb": (0, 2, 4)}
_BANDS = {"sums": (1, 2, 4), "loads": ((2, 2), (1, 1), (2, 4), (4, 2)), "ahead": (0, 4)}
ALGORITHMS = {
    "direct": Algorithm(direct, _TILE),
    "rolling": Algorithm(rolling, _TILE),
    "banded": Algorithm(banded, _TILE | _BANDS),
    "separable": Algorithm(separable, {**_THREADS, "rows": (1, 4)}),
    "staged": staged.ALGORITHM,
}

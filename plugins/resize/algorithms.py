"""The algorithms: two for a fixed number of taps, and two for band matrices of any width."""

import math
from collections.abc import Sequence
from typing import Any

from autotune import Algorithm, Device, Launch, Plan, Tensor, ctype, require
from autotune.plugins.resize.layout import (
    Layout,
    View,
    ceil_div,
    filter_macros,
    real_dtype,
    source,
)
from autotune.plugins.resize.problems import Resize

_BANDED, _WEIGHTS = source("banded.cu"), source("weights.cu")
_FIXED_TAPS = {name: source(f"{name}.cu") for name in ("direct", "rolling")}

_MOST_LOADS = 36  # One thread's registers hold this many beside their offsets and weights.
_WEIGHT_THREADS = 128


def direct(problem: Resize, device: Device, **tile: int) -> Plan:
    layout = Layout(problem, device, View.whole(problem), **tile)
    return _interpolate(layout, "direct", len(problem.size))


def rolling(problem: Resize, device: Device, **tile: int) -> Plan:
    require(len(problem.size) > 1, "there are no rows to share")
    layout = Layout(problem, device, View.whole(problem), **tile)
    return _interpolate(layout, "rolling", len(problem.size) - 1)


def banded(
    problem: Resize,
    device: Device,
    sums: int,
    loads: tuple[int, int],
    ahead: int,
    **tile: int,
) -> Plan:
    """All axes in one launch."""
    tables = _Tables(problem)
    layout = Layout(problem, device, View.whole(problem), **tile)
    launch = _banded(layout, tables, problem.names, sums, loads, ahead)
    return Plan([*tables.launches, launch], tables.workspace)


def separable(problem: Resize, device: Device, vector: int, rows: int, threads: int) -> Plan:
    """One launch for each axis, outermost first. It has more threads, where spans are long."""
    rank = len(problem.size)
    require(rank > 1, "there is only one axis")
    tables, real = _Tables(problem), real_dtype(problem)
    before, after = problem.source.shape, problem.destination.shape
    between = [Tensor(after[: n + 1] + before[n + 1 :], real) for n in range(1, rank)]
    stages = [problem.source, *between, problem.destination]
    names = [problem.names[0], *(f"between{n}" for n in range(1, rank)), problem.names[1]]
    launches = tables.launches
    for axis in range(rank):
        view, last = _one_axis(stages[axis], stages[axis + 1], axis), axis == rank - 1
        fitting = min(vector, 16 // view.source.itemsize)
        layout = Layout(problem, device, view, fitting, 1 if last else rows, threads)
        sums, loads = (1, (1, 4)) if last else (min(rows, 4), (8, 1))
        launches.append(_banded(layout, tables, (names[axis], names[axis + 1]), sums, loads))
    return Plan(launches, tables.workspace | dict(zip(names[1:-1], between, strict=True)))


def _interpolate(layout: Layout, name: str, axes_at_once: int) -> Plan:
    problem = layout.problem
    require(problem.has_fixed_taps, "antialiasing stretches the filter")
    loads = problem.filter_taps**axes_at_once * layout.vector // layout.group
    require(loads <= _MOST_LOADS, "the taps do not fit in registers")
    value = problem.dtype if problem.filter == "nearest" else real_dtype(problem)
    kernel = layout.kernel(_FIXED_TAPS[name], f"interpolate_{name}", VALUE=ctype(value))
    args = *problem.names, layout.shape
    return Plan([Launch(kernel, layout.blocks, layout.threads, args, overlap=True)])


def _banded(
    layout: Layout,
    tables: "_Tables",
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


def _one_axis(source: Tensor, destination: Tensor, axis: int) -> View:
    """The last axis stands as the width. Any other is the height, above one long row."""
    last = axis == len(source.shape) - 3

    def seen(tensor: Tensor) -> Tensor:
        *spatial, channels = tensor.shape
        outer, size = math.prod(spatial[: axis + 1]), spatial[axis + 1]
        rest = (1, size) if last else (size, math.prod(spatial[axis + 2 :]))
        return Tensor((outer, 1, *rest, channels), tensor.dtype)

    return View(seen(source), seen(destination), (None, None, axis) if last else (None, axis, None))


class _Tables:
    """The spans and weights of bands.cuh, and the launch that fills them."""

    def __init__(self, problem: Resize) -> None:
        require(problem.is_backward or problem.antialias, "the number of taps is fixed")
        require(problem.is_backward or problem.filter != "nearest", "the image is only copied")
        self._bands: dict[int | None, tuple[int, ...]] = {None: (0, 0, 1, 0)}
        self.workspace: dict[str, Tensor] = {}
        self.launches: list[Launch] = []
        if problem.filter == "nearest":
            return
        spans = weights = 0
        for number, axis in enumerate(problem.axes):
            size, taps = problem.destination.shape[number + 1], 4 * ceil_div(problem.taps(axis), 4)
            self._bands[number] = spans, weights, size, taps
            spans, weights = spans + size, weights + size * taps
        self.workspace["spans"] = Tensor((spans, 2), "int32")
        self.workspace["weights"] = Tensor((weights,), real_dtype(problem))

        rank = len(problem.axes)
        numbers = [number % rank for number in range(3)]
        largest = max(size * taps for *_, size, taps in self._bands.values())
        macros = filter_macros(problem) | {"BACKWARD": problem.is_backward}
        args = self.argument(numbers), (tuple(problem.axes[n].argument for n in numbers),)
        grid = ceil_div(largest, _WEIGHT_THREADS), rank
        kernel = _WEIGHTS.kernel("resize_weights", **macros)
        self.launches.append(Launch(kernel, grid, _WEIGHT_THREADS, args, overlap=True))

    def argument(self, axes: Sequence[int | None]) -> tuple[Any, ...]:
        tables = tuple(self.workspace) or (None, None)
        return *tables, tuple(self._bands.get(axis, self._bands[None]) for axis in axes)


_THREADS = {"vector": (4, 8, 2, 1), "threads": (128, 256, 64)}
_TILE = {**_THREADS, "rows": (4, 1, 2, 8, 16, 32, 64), "prefetch_mb": (0, 2, 4)}
_BANDS = {"sums": (1, 2, 4), "loads": ((2, 2), (1, 1), (2, 4), (4, 2)), "ahead": (0, 4)}
BACKWARD = {
    "banded": Algorithm(banded, _TILE | _BANDS),
    "separable": Algorithm(separable, {**_THREADS, "rows": (1, 4)}),
}
FORWARD = {"direct": Algorithm(direct, _TILE), "rolling": Algorithm(rolling, _TILE), **BACKWARD}

"""The algorithm that filters down into shared memory, and then across. See strip.cuh."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from autotune import Algorithm, Device, Divisor, Launch, Plan, Tensor, ctype, require
from autotune.plugins.resize.axes import Axis
from autotune.plugins.resize.layout import ceil_div, filter_macros, real_dtype, source
from autotune.plugins.resize.problems import Resize
from autotune.plugins.resize.tables import Tables

_STAGED = source("staged.cu")

_WARP = 32
_SLAB = 32  # More channels than this would leave a strip too few pixels.
_MOST_SUMS = 6
_NARROW_LIMIT = 2**31


def plan(problem: Resize, device: Device, loads: int, batch: int, ahead: int, **sizes: int) -> Plan:
    strips = _Strips(problem, device, **sizes)
    down, across = problem.axes
    sums = down.width(problem.radius, not problem.is_backward)
    require(sums <= _MOST_SUMS, "a source row is under too many rows")
    require(loads <= batch * strips.step(down), "one round of loads would finish too many rows")
    require(batch <= strips.rows, "the tile has fewer rows than a batch")
    tables = Tables(problem, [not problem.is_backward, problem.is_backward])
    tensors = problem.source, problem.destination, *tables.workspace.values()
    is_wide = max(tensor.span_bytes // tensor.itemsize for tensor in tensors) >= _NARROW_LIMIT

    # Shared memory has the staged rows, the targets, the weights across and the shares.
    real, columns = Tensor((), real_dtype(problem)), strips.threads * strips.vector
    images, pixels, elements = strips.cut
    targets_at = 2 * batch * (columns + columns // 32) * real.itemsize
    weights_at = targets_at + images * pixels * strips.slab * (32 if is_wide else 16)
    shares_at = weights_at + pixels * 4 * ceil_div(problem.taps(across), 4) * real.itemsize
    share_bytes = 16 * ceil_div(sums * real.itemsize + 8, 16)
    shared_bytes = shares_at + share_bytes * (strips.under(down, strips.rows) + loads)

    kernel = _STAGED.kernel(
        "resize_staged",
        SOURCE=ctype(problem.dtype),
        DESTINATION=ctype(problem.dtype),
        INDEX=ctype("uint64" if is_wide else "uint32"),
        BACKWARD=problem.is_backward,
        VECTOR=strips.vector,
        GROUP=strips.group,
        COLUMNS=columns,
        SUMS=sums,
        LOADS=loads,
        BATCH=batch,
        **filter_macros(problem),
    )
    threads = _WARP * ceil_div(elements, _WARP * strips.vector)
    argument = *strips.argument, weights_at, shares_at, ahead
    args = *problem.names, argument, tables.argument([0, 1, None])
    launch = Launch(kernel, strips.blocks, threads, args, shared_bytes, overlap=True)
    return Plan([*tables.launches, launch], tables.workspace)


@dataclass(frozen=True)
class _Strips:
    """How an image is cut up. A strip has at most `threads * vector` elements of a source row."""

    problem: Resize
    device: Device
    vector: int
    threads: int
    rows: int

    def __post_init__(self) -> None:
        problem = self.problem
        require(len(problem.size) == 2, "it takes two axes")
        require(problem.filter != "nearest", "there is nothing to filter")
        require(all(axis.ratio for axis in problem.axes), "an axis has only one output")
        require(self.step(problem.axes[1]) >= 1, "the source is narrower than the destination")
        require(self.vector * problem.source.itemsize <= 16, "the vector is wider than 16 bytes")
        row = math.prod(problem.source.shape[2:])
        require(0 < row < _NARROW_LIMIT // 2, "a row is empty or too long")

    def step(self, axis: Axis) -> float:
        """From one pixel of the destination to the next, in those of the source."""
        return 1 / axis.ratio if self.problem.is_backward else axis.ratio

    def under(self, axis: Axis, pixels: int) -> int:
        """A bound on what strip.cuh's `under` gives for that many pixels."""
        reach = 2 * self.problem.radius * axis.stretch + 1e-3
        width = reach / axis.ratio if self.problem.is_backward else reach
        size = axis.outputs if self.problem.is_backward else axis.inputs
        return min(int((pixels - 1) * self.step(axis) + width) + 1, size)

    @property
    def slab(self) -> int:
        channels = self.problem.channels
        return channels if channels <= _SLAB or channels % 8 else math.gcd(channels, _SLAB)

    @property
    def group(self) -> int:
        """The elements in one load."""
        *_, width, channels = self.problem.source.shape
        together = width * channels if self.slab == channels else self.slab
        aligned = max(self.device.alignment // self.problem.source.itemsize, 1)
        return math.gcd(self.vector, together, aligned)

    @cached_property
    def cut(self) -> tuple[int, int, int]:
        """A strip's images, its pixels in each, and its source elements."""
        problem, across, slab = self.problem, self.problem.axes[1], self.slab
        width, source_width = problem.destination.shape[2], problem.source.shape[2]
        columns = self.threads * self.vector
        if images := columns // (source_width * slab):
            images = _evened(max(problem.batch, 1), images)
            return images, width, images * source_width * slab
        spare = (columns - self.group + 1) // slab - self.under(across, 1) - 1
        require(spare >= 0, "one pixel's taps do not fit in a strip")
        pixels = _evened(width, int(spare / self.step(across)) + 1)
        return 1, pixels, self.under(across, pixels) * slab + self.group - 1

    @property
    def blocks(self) -> int:
        return math.prod(self._counts) * ceil_div(self.problem.batch, self.cut[0])

    @property
    def argument(self) -> tuple[Any, ...]:
        """The start of a `Strips`."""
        problem, (images, pixels, _) = self.problem, self.cut
        batch, source_rows, source_width, channels = problem.source.shape
        _, rows, width, _ = problem.destination.shape
        return (
            *(axis.argument for axis in problem.axes),
            *map(Divisor, (*self._counts, self.slab, source_width, pixels)),
            *(channels, problem.pitch or channels),
            *(batch, images, rows, self.rows, source_rows, width),
        )

    @property
    def _counts(self) -> tuple[int, int, int]:
        """The slabs, pieces and tiles of an image."""
        _, rows, width, channels = self.problem.destination.shape
        return channels // self.slab, ceil_div(width, self.cut[1]), ceil_div(rows, self.rows)


def _evened(total: int, most: int) -> int:
    """The size of the fewest equal parts."""
    return ceil_div(total, ceil_div(total, most))


ALGORITHM = Algorithm(
    plan,
    {
        "vector": (4, 8, 2),
        "threads": (128, 64, 256),
        "rows": (16, 2, 4, 8, 32, 64),
        "loads": (4, 8),
        "batch": (4, 2),
        "ahead": (8, 0),
    },
)

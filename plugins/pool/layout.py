"""What pool.cuh needs to know of a problem: its macros and its `Shape` argument."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from autotune import Device, Divisor, Kernel, Source, Tensor, ctype, require
from autotune.plugins.pool.geometry import Axis, SlidingAxis
from autotune.plugins.pool.problems import Pool, forward_tensors

VECTORS = (8, 4, 2, 1)
THREADS = (256, 128, 512, 64)
PREFETCH_MB = (0, 1, 3)

_AXES = 3
_NO_WINDOW = (1, 1, 0, 1)
_NARROW_LIMIT = 2**31 - 2**24  # This leaves room for a tile or a split that runs past the end.


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def is_global(pool: Pool) -> bool:
    """Whether one window covers the whole plane."""
    whole = all(axis.outputs == 1 and axis.spans()[1][0] == axis.size for axis in pool.axes)
    return whole and math.prod(pool.size) < _NARROW_LIMIT


def sliding_axes(pool: Pool) -> list[SlidingAxis]:
    """The axes as sliding windows, which an adaptive axis is when its outputs divide it."""
    axes = []
    for axis in pool.axes:
        if not isinstance(axis, SlidingAxis):
            width, rest = divmod(axis.size, axis.outputs)
            require(rest == 0, "the adaptive windows differ in size")
            axis = SlidingAxis(axis.size, kernel=width, stride=width)
        axes.append(axis)
    return axes


def _vector_fits(pool: Pool, device: Device, vector: int, indexed: bool) -> bool:
    itemsize = pool.input.itemsize
    widest = min(vector * max(itemsize, 4 if indexed else 0), 16)
    return pool.channels % vector == 0 and vector * itemsize <= 16 and widest <= device.alignment


def widest_vector(pool: Pool, device: Device, indexed: bool) -> int:
    fitting = (vector for vector in VECTORS if _vector_fits(pool, device, vector, indexed))
    return next(fitting, 1)


def head(device: Device, tensor: Tensor, prefetch_mb: int) -> int:
    """The `count` for `prefetch_head`: none of a small tensor, or where it would not work."""
    nbytes = prefetch_mb << 20
    works = device.capability >= 90 and device.alignment >= 16 and tensor.is_dense
    return nbytes // tensor.itemsize if works and nbytes <= tensor.nbytes else 0


@dataclass(frozen=True)
class Layout:
    """Threads laid over a problem: one for each image, step of each axis and channel vector."""

    pool: Pool
    device: Device
    axes: Sequence[Axis]
    steps: Sequence[int]
    vector: int
    threads: int
    indexed: bool
    """Whether the kernel reads or writes indices."""

    def __post_init__(self) -> None:
        require(
            _vector_fits(self.pool, self.device, self.vector, self.indexed),
            f"a vector of {self.vector} does not suit the channels, dtype or alignment",
        )

    @property
    def items(self) -> int:
        return self.pool.batch * math.prod(self.steps) * (self.pool.channels // self.vector)

    @property
    def blocks(self) -> int:
        return ceil_div(self.items, self.threads)

    @property
    def indices(self) -> str | None:
        return "indices" if self.indexed else None

    @property
    def shape(self) -> tuple[Divisor | tuple[Divisor, ...] | np.generic, ...]:
        pool, index = self.pool, np.uint64 if self._is_wide else np.uint32
        pitches = pool.x_pitch or pool.channels, pool.y_pitch or pool.channels
        return (
            Divisor(max(self.pool.channels // self.vector, 1)),
            _divisors([axis.size for axis in self.axes]),
            _divisors([axis.outputs for axis in self.axes]),
            _divisors(self.steps),
            *(index(count) for count in (self.items, *pitches)),
        )

    def kernel(self, source: Source, name: str, **defines: int) -> Kernel:
        sliding = [axis for axis in self.axes if isinstance(axis, SlidingAxis)]
        windows = [(axis.kernel, axis.stride, axis.padding, axis.dilation) for axis in sliding]
        clipped = any(axis.leaves_the_input for axis in sliding)
        divisor = self.pool.fixed_divisor or 0
        if self.pool.counts_padding and not any(axis.ceil_mode for axis in sliding):
            divisor = divisor or math.prod(axis.kernel for axis in sliding)
        return source.kernel(
            name,
            DTYPE=ctype(self.pool.dtype),
            INDEX=ctype("uint64" if self._is_wide else "uint32"),
            RANK=len(self.axes),
            WINDOWS=(*windows, *[_NO_WINDOW] * _AXES)[:_AXES],
            ADAPTIVE=not sliding,
            CLIPPED=clipped,
            MAX=self.pool.is_max,
            INDICES=self.indexed,
            COUNT_PADDING=clipped and self.pool.counts_padding,
            FIXED_DIVISOR=divisor,
            VECTOR=self.vector,
            THREADS=self.threads,
            **defines,
        )

    @property
    def _is_wide(self) -> bool:
        tensors = forward_tensors(self.pool).tensors.values()
        sizes = (tensor.span_bytes // tensor.itemsize for tensor in tensors)
        return max(*sizes, self.items, *(axis.reach for axis in self.axes)) >= _NARROW_LIMIT


def _divisors(sizes: Sequence[int]) -> tuple[Divisor, ...]:
    return tuple(Divisor(size) for size in (*sizes, 1, 1)[:_AXES])

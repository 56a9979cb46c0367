"""What tile.cuh needs to know of a launch: its macros and its `Shape` argument."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autotune import Device, Divisor, Kernel, Source, Tensor, ctype, require
from autotune.plugins.resize.axes import Axis
from autotune.plugins.resize.problems import Resize

_NARROW_LIMIT = 2**31 - 2**24  # This leaves room for a strip that runs past the end.
_LONGEST_SUM = 2048  # A float32 sum of more terms loses too much precision.


def source(name: str) -> Source:
    return Source(Path(__file__).with_name("kernels") / name)


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def real_dtype(problem: Resize) -> str:
    """The type of weights and sums."""
    long = not problem.has_fixed_taps and max(map(problem.taps, problem.axes)) > _LONGEST_SUM
    return "float64" if long or problem.dtype == "float64" else "float32"


def filter_macros(problem: Resize) -> dict[str, Any]:
    """Those of axis.cuh."""
    return {
        "FILTER": problem.filter,
        "NORMALISED": problem.is_normalised,
        "REAL": ctype(real_dtype(problem)),
        "POSITION": ctype(problem.position_dtype if problem.filter == "nearest" else "float32"),
    }


@dataclass(frozen=True)
class View:
    """One launch's operands, both (images, depth, height, width, channels)."""

    source: Tensor
    destination: Tensor
    resampled: tuple[int | None, ...]
    """The problem's axis that lies along the depth, the height and the width, if any."""
    pitch: int = 0
    """The destination's, if it is not dense."""

    @classmethod
    def whole(cls, problem: Resize) -> "View":
        """With one axis, the batch stands as the height, so that a tile's rows share weights."""

        def seen(tensor: Tensor) -> Tensor:
            batch, *rest = tensor.shape
            shape = {2: (1, 1, batch, *rest), 3: (batch, 1, *rest), 4: tensor.shape}[len(rest)]
            return Tensor(shape, tensor.dtype)

        resampled = (None, None, *range(len(problem.size)))[-3:]
        return cls(seen(problem.source), seen(problem.destination), resampled, problem.pitch)


@dataclass(frozen=True)
class Layout:
    problem: Resize
    device: Device
    view: View
    vector: int
    rows: int
    threads: int
    prefetch_mb: int = 0

    def __post_init__(self) -> None:
        require(self.vector * self.view.source.itemsize <= 16, "the vector is wider than 16 bytes")
        if self.view.pitch:  # A vector cannot cross the gap between two pixels.
            object.__setattr__(self, "vector", math.gcd(self.group, self.view.pitch))
        require(self._vectors < 2**31, "a row has too many vectors")

    @property
    def group(self) -> int:
        """The elements in one load."""
        *_, width, channels = self.view.destination.shape
        together = width * channels if self.view.resampled[-1] is None else channels
        return math.gcd(self.vector, together, self._aligned_elements)

    @property
    def blocks(self) -> int:
        return ceil_div(self._items, self._strip * self.threads) * self._strip * self._tiles

    @property
    def axes(self) -> tuple[tuple[float, ...], ...]:
        pairs = zip(self.view.resampled, self.view.source.shape[1:4], strict=True)
        axes = (Axis(n, n) if axis is None else self.problem.axes[axis] for axis, n in pairs)
        return tuple(axis.argument for axis in axes)

    @property
    def shape(self) -> tuple[Any, ...]:
        _, planes, rows, width, channels = self.view.destination.shape
        _, source_planes, source_rows, source_width, _ = self.view.source.shape
        divisors = self._strip, self._tiles, self._vectors, planes, channels
        aligned = math.gcd(self._row, self._aligned_elements) % self.vector == 0
        head = min((self.prefetch_mb << 20) // self.view.source.itemsize, self.view.source.size)
        return (
            self.axes,
            *(Divisor(max(size, 1)) for size in divisors),
            *(self._items, self._row, source_width * channels),
            *(self._pitch - channels, width * self._pitch),
            *(rows, self.rows, source_width, source_rows, source_planes, head, aligned),
        )

    def kernel(self, source: Source, name: str, **macros: Any) -> Kernel:
        return source.kernel(
            name,
            SOURCE=ctype(self.view.source.dtype),
            DESTINATION=ctype(self.view.destination.dtype),
            INDEX=ctype("uint64" if self.is_wide else "uint32"),
            ALONG=tuple(axis is not None for axis in self.view.resampled),
            VECTOR=self.vector,
            GROUP=self.group,
            **filter_macros(self.problem),
            **macros,
        )

    @property
    def is_wide(self) -> bool:
        sizes = zip(self.problem.destination.shape[1:-1], self.problem.axes, strict=True)
        weights = (size * (self.problem.taps(axis) + 6) for size, axis in sizes)
        row = self.view.destination.shape[3] * self._pitch
        return max(2 * self._items, row, self.view.source.size, sum(weights)) >= _NARROW_LIMIT

    @property
    def _aligned_elements(self) -> int:
        return max(self.device.alignment // self.problem.source.itemsize, 1)

    @property
    def _pitch(self) -> int:
        return self.view.pitch or self.view.destination.shape[-1]

    @property
    def _row(self) -> int:
        return math.prod(self.view.destination.shape[3:])

    @property
    def _vectors(self) -> int:
        return ceil_div(self._row, self.vector)

    @property
    def _items(self) -> int:
        return math.prod(self.view.destination.shape[:2]) * self._vectors

    @property
    def _strip(self) -> int:
        return max(ceil_div(self._vectors, self.threads), 1)

    @property
    def _tiles(self) -> int:
        return ceil_div(self.view.destination.shape[2], self.rows)

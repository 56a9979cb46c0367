"""The op that casts and transposes many tensors in one launch. See convert.cu."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autotune.contract import (
    Algorithm,
    Config,
    Device,
    Divisor,
    Launch,
    Op,
    Plan,
    Signature,
    Source,
    Tensor,
    ctype,
)
from autotune.dispatch import dispatcher

MOST_TENSORS = 64
"""Their descriptions fit in the 4 KB that a kernel's arguments can have on any GPU."""

_THREADS, _ITEMS = 256, 16
MOST_TAPS = _THREADS * _ITEMS // 32
"""With more, a warp could not access a run of channels."""

_PACKED_ALIGNMENT = 128  # elements
_SOURCE = Source(Path(__file__).with_suffix(".cu"))
_SOURCES = [f"source{n}" for n in range(MOST_TENSORS)]


@dataclass(frozen=True)
class Kind:
    """What the tensors of one launch have in common."""

    target_dtype: str
    to_planar: bool
    is_narrow: bool = False
    """Whether they are images with few channels, which then play the part of the taps."""
    is_packed: bool = False
    """Whether the targets are parts of one tensor, which saves an allocation for each."""


@dataclass(frozen=True)
class Conversion:
    shapes: tuple[tuple[int, ...], ...]
    """Each source's shape in memory."""
    turned: tuple[bool, ...]
    """Whether each one changes its layout."""
    dtype: str
    kind: Kind

    def tensors(self) -> Signature:
        shapes = [
            self._turned(shape) if is_turned else shape
            for shape, is_turned in zip(self.shapes, self.turned, strict=True)
        ]
        if self.kind.is_packed:
            shapes = [(packed_starts(shapes)[-1],)]
        return Signature(
            {_SOURCES[n]: Tensor(shape, self.dtype) for n, shape in enumerate(self.shapes)},
            {f"target{n}": Tensor(shape, self.kind.target_dtype) for n, shape in enumerate(shapes)},
        )

    def _turned(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        outer, *rest = shape
        return (outer, rest[-1], *rest[:-1]) if self.kind.to_planar else (outer, *rest[1:], rest[0])


def packed_starts(shapes: Iterable[Sequence[int]]) -> list[int]:
    """The element at which each packed tensor starts, and then the size of them all."""
    sizes = (size + -size % _PACKED_ALIGNMENT for size in map(math.prod, shapes))
    return list(itertools.accumulate(sizes, initial=0))


def _plan(conversion: Conversion, device: Device) -> Plan:
    jobs: list[Any] = []
    kind, blocks, starts = conversion.kind, 0, packed_starts(conversion.shapes)
    for n, shape in enumerate(conversion.shapes):
        outer, channels, taps = 1, math.prod(shape), 1
        if conversion.turned[n]:
            outer, channels = shape[0], shape[-1 if kind.to_planar else 1]
            taps = math.prod(shape) // (outer * channels)
            channels, taps = (taps, channels) if kind.is_narrow else (channels, taps)
        block_pairs = _THREADS * _ITEMS // taps // 32 * 32
        target = ("target0", starts[n]) if kind.is_packed else (f"target{n}", 0)
        sizes = blocks, outer * channels, taps, Divisor(channels), Divisor(block_pairs)
        jobs.append((_SOURCES[n], *target, *sizes))
        blocks += -(-outer * channels // block_pairs)
    jobs += [(None, None, 0, blocks, 0, 0, Divisor(1), Divisor(1))] * (MOST_TENSORS - len(jobs))
    kernel = _SOURCE.kernel(
        "convert",
        SOURCE=ctype(conversion.dtype),
        TARGET=ctype(kind.target_dtype),
        TO_PLANAR=kind.to_planar != kind.is_narrow,
        TENSORS=MOST_TENSORS,
        THREADS=_THREADS,
        ITEMS=_ITEMS,
    )
    return Plan([Launch(kernel, blocks, _THREADS, (tuple(jobs),), overlap=True)])


# It is never tuned, and its tests compare it with PyTorch.
CONVERT = Op(
    "convert_tensors",
    Conversion,
    Conversion.tensors,
    Config("tiles"),
    {"tiles": Algorithm(_plan, {})},
)


@dispatcher(CONVERT, *_SOURCES)
def convert(*arguments: Any) -> Conversion:
    *sources, turned, kind = arguments
    shapes = tuple(x.shape for x in sources if x)
    return Conversion(shapes, tuple(turned), sources[0].dtype, Kind(*kind))

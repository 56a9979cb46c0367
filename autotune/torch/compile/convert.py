"""The op that casts and transposes many tensors in one launch. See convert.cu."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from autotune.contract import (
    Algorithm,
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

_SOURCE = Source(Path(__file__).with_suffix(".cu"))
_SOURCES = [f"source{n}" for n in range(MOST_TENSORS)]


@dataclass(frozen=True)
class Conversion:
    shapes: tuple[tuple[int, ...], ...]
    """Each source's shape in memory."""
    turned: tuple[bool, ...]
    """Whether each one changes its layout."""
    dtype: str
    target_dtype: str
    to_planar: bool

    def targets(self, sources: list[np.ndarray[Any, Any]]) -> list[np.ndarray[Any, Any]]:
        axes = (-1, 1) if self.to_planar else (1, -1)
        pairs = zip(sources, self.turned, strict=True)
        return [np.moveaxis(x, *axes) if is_turned else x for x, is_turned in pairs]

    def tensors(self) -> Signature:
        targets = self.targets([np.broadcast_to(0, shape) for shape in self.shapes])
        return Signature(
            {_SOURCES[n]: Tensor(shape, self.dtype) for n, shape in enumerate(self.shapes)},
            {f"target{n}": Tensor(x.shape, self.target_dtype) for n, x in enumerate(targets)},
        )


def _plan(conversion: Conversion, device: Device) -> Plan:
    jobs: list[Any] = []
    blocks = 0
    for n, (shape, is_turned) in enumerate(zip(conversion.shapes, conversion.turned, strict=True)):
        size = math.prod(shape)
        channels = shape[-1 if conversion.to_planar else 1] if is_turned else size
        pairs = shape[0] * channels if is_turned else size
        taps = size // pairs
        block_pairs = _THREADS * _ITEMS // taps // 32 * 32
        sizes = blocks, pairs, taps, Divisor(channels), Divisor(block_pairs)
        jobs.append((_SOURCES[n], f"target{n}", *sizes))
        blocks += -(-pairs // block_pairs)
    jobs += [(None, None, blocks, 0, 0, Divisor(1), Divisor(1))] * (MOST_TENSORS - len(jobs))
    kernel = _SOURCE.kernel(
        "convert",
        SOURCE=ctype(conversion.dtype),
        TARGET=ctype(conversion.target_dtype),
        TO_PLANAR=conversion.to_planar,
        TENSORS=MOST_TENSORS,
        THREADS=_THREADS,
        ITEMS=_ITEMS,
    )
    return Plan([Launch(kernel, blocks, _THREADS, (tuple(jobs),), overlap=True)])


CONVERT = Op(
    "convert_tensors",
    Conversion,
    Conversion.tensors,
    lambda conversion, **sources: tuple(conversion.targets(list(sources.values()))),
    {"tiles": Algorithm(_plan, {})},
)


@dispatcher(CONVERT, *_SOURCES)
def convert(*arguments: Any) -> Conversion:
    *sources, turned, target_dtype, to_planar = arguments
    shapes = tuple(x.shape for x in sources if x)
    return Conversion(shapes, tuple(turned), sources[0].dtype, target_dtype, to_planar)

"""The table of factors that forward_prologue.cuh loads with each stage of A."""

import math
from typing import Any, NamedTuple

from autotune import Device, Divisor, TensorMap, require
from autotune.plugins.conv.algorithms.wgmma_sm90.pixels import MAX_COPY_PIXELS
from autotune.plugins.conv.common import prologue
from autotune.plugins.conv.common.geometry import ceil_div, geometry_of
from autotune.plugins.conv.problems import Conv, WithPrologue

_SHIFTS_OFFSET = 256


def can_fuse(conv: WithPrologue, device: Device) -> bool:
    """A window would meet the padding, whose zeros the prologue must not change."""
    geometry = geometry_of(conv)
    is_aligned = math.gcd(conv.in_channels * geometry.itemsize, device.alignment) >= 16
    is_plain = geometry.pointwise and conv.groups == 1 and geometry.itemsize == 2
    return is_plain and is_aligned and device.capability == 90


class Table(NamedTuple):
    """A layer with no prologue has an empty one."""

    stage_bytes: int
    maps: tuple[TensorMap, ...]
    tiling: tuple[Any, ...]
    """The last members of the kernel's `Tiling`."""
    macros: dict[str, Any]

    @classmethod
    def of(cls, conv: Conv, device: Device, tile_m: int, row_bytes: int) -> "Table":
        if not isinstance(conv, WithPrologue):
            return cls(0, (), (), {"PROLOGUE": False})
        require(can_fuse(conv, device), "it is for pointwise layers of aligned 16-bit floats")
        pixels = math.prod(conv.size)
        rows = 1 + ceil_div(tile_m - 1, pixels) if conv.gated else 1
        require(rows <= MAX_COPY_PIXELS, "a tile spans too many samples")
        channels, box = conv.in_channels, (row_bytes // conv.input.itemsize, rows)
        maps = tuple(
            TensorMap(name, x.dtype, (channels, x.size // channels), (channels * x.itemsize,), box)
            for name, x in conv.factors.items()
        )
        nbytes = sum(math.prod(box) * x.itemsize for x in conv.factors.values())
        stage_bytes = nbytes if conv.gated else 2 * _SHIFTS_OFFSET
        macros = {"PROLOGUE": True, **prologue.macros(conv)}
        return cls(stage_bytes, maps, (Divisor(pixels), nbytes), macros)

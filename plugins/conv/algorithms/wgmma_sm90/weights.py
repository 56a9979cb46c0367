"""How forward.cu finds the weights, which are its operand B."""

import math
from typing import NamedTuple

from autotune import Tensor, TensorMap, require
from autotune.plugins.conv.algorithms.wgmma_sm90.limits import require_aligned
from autotune.plugins.conv.algorithms.wgmma_sm90.pixels import row_bytes
from autotune.plugins.conv.algorithms.wgmma_sm90.stencil import stencil_of
from autotune.plugins.conv.common.geometry import ceil_div, geometry_of
from autotune.plugins.conv.problems import Conv, DataGradient

DIAGONAL_SLAB = 64

_DIAGONAL_WIDTHS = (2, 4, 8, 16, 32)
_MAX_DIAGONAL_TAPS = 25


class Weights(NamedTuple):
    """The fields from `sources` on are the kernel's `Channels`."""

    conv: Conv
    diagonal: int
    """The width of the groups, if several share a slab."""
    row_bytes: int
    sources: int
    results: int
    slab_sources: int
    slab_results: int
    sets: int

    @classmethod
    def of(cls, conv: Conv) -> "Weights":
        itemsize, (_, sources, results) = geometry_of(conv).itemsize, stencil_of(conv)
        totals = sources * conv.groups, results * conv.groups
        narrow = conv.groups > 1 and sources == results and sources in _DIAGONAL_WIDTHS
        diagonal = sources if narrow and itemsize == 2 and conv.taps <= _MAX_DIAGONAL_TAPS else 0
        if diagonal:
            sources = results = DIAGONAL_SLAB
        require_aligned(itemsize, sources, totals[0])
        row = row_bytes(conv, sources)
        weights = cls(
            conv, diagonal, row, *totals, sources, results, ceil_div(sources * itemsize, row)
        )
        require(conv.groups == 1 or not weights.flipped, "only one group's weights are flipped")
        return weights

    @property
    def channels(self) -> tuple[int, ...]:
        return self[3:]

    @property
    def ragged(self) -> int:
        """If the results are no whole vectors, how many of them can be written at once."""
        counts = math.gcd(self.results, self.slab_results)
        return math.gcd(counts, 2) if counts * self.itemsize % 16 else 0

    @property
    def flipped(self) -> dict[str, Tensor]:
        """The workspace for flip.cu, where it is needed.

        wgmma transposes only 16-bit floats, and the TMA loads only rows of whole vectors.
        """
        backward = isinstance(self.conv, DataGradient)
        needed = backward and (self.itemsize > 2 or self.ragged)
        return {"flipped": self.conv.weight} if needed else {}

    @property
    def itemsize(self) -> int:
        return geometry_of(self.conv).itemsize

    @property
    def k_steps(self) -> int:
        return ceil_div(min(self.slab_sources * self.itemsize, self.row_bytes), 32)

    def stage_bytes(self, tile_n: int) -> int:
        if self.diagonal:
            return tile_n * 2 * max(self.diagonal, 16)
        return tile_n * self.row_bytes * (2 if self.conv.dtype == "float32" else 1)

    def layout(self, permutable: bool, padded: bool) -> str:
        """The kernel's `LayoutB`. K is `padded` if a K-tile may reach past a tap's channels."""
        if isinstance(self.conv, DataGradient) and not self.flipped:
            return "n_major"
        # A permutation takes four of a tensor map's five axes, which leaves one for all of K.
        flat = permutable and self.conv.groups == 1 and (self.conv.taps == 1 or not padded)
        return "permuted" if flat and self.results * self.itemsize % 64 == 0 else "k_major"

    def tensor_map(self, layout: str, tile_n: int, sharers: int) -> TensorMap:
        """The blocks that share a stage each load a part of its rows."""
        conv, itemsize, row = self.conv, self.itemsize, self.row_bytes
        name = "flipped" if self.flipped else "weight"
        if layout == "permuted":
            out_vector, k = 16 // itemsize, conv.taps * self.sources
            quad = (2, 4, out_vector // 2)
            shape = (k, *quad, self.results // (4 * out_vector))
            strides = tuple(rows * k * itemsize for rows in (1, out_vector, 2, 4 * out_vector))
            require(tile_n % (4 * out_vector * sharers) == 0, "the blocks cannot share this tile")
            box = (row // itemsize, *quad, tile_n // (4 * out_vector * sharers))
            return TensorMap(name, conv.dtype, shape, strides, box, swizzle=row)
        inner, outer, rows = self.slab_sources, self.slab_results, tile_n
        if layout == "n_major":
            inner, outer, rows, row = outer, inner, row // itemsize, 64 if tile_n % 64 else 128
        return TensorMap(
            name,
            conv.dtype,
            shape=(inner, conv.taps, outer, conv.groups),
            strides=tuple(inner * itemsize * count for count in (1, conv.taps, conv.taps * outer)),
            box=(row // itemsize, 1, rows // sharers, 1),
            swizzle=row,
        )

"""How forward.cu divides the work among blocks, and a block's shared memory among its stages."""

from functools import lru_cache
from typing import NamedTuple

from autotune import require
from autotune.plugins.common import split_k
from autotune.plugins.common.sm90 import MAX_CLUSTER
from autotune.plugins.conv.algorithms.wgmma_sm90.forward_tiles import Tiles
from autotune.plugins.conv.algorithms.wgmma_sm90.limits import swizzled_bytes
from autotune.plugins.conv.algorithms.wgmma_sm90.stencil import stencil_of
from autotune.plugins.conv.algorithms.wgmma_sm90.weights import Weights
from autotune.plugins.conv.common.geometry import INDEX32_LIMIT, ceil_div, geometry_of

MAX_B_STAGES = 49

_MIN_B_STAGES, _MAX_STREAMED_B_STAGES = 3, 12


class ShareOfK(NamedTuple):
    """What the busiest of the `blocks` that divide a tile does for it."""

    blocks: int
    splits: int
    """The same if they add up their sums, and 1 if each takes phases of its own."""
    a_loads: int
    k_tiles: int
    is_uneven: bool = False

    def pushed_bytes(self, consumers: int, consumer_columns: int, itemsize: int) -> int:
        """The most that the other blocks of a `PushedSplitK` send to one, in whole vectors."""
        vector = 16 // itemsize  # A thread's vectors are no longer than this.
        owned = ceil_div(consumer_columns // 2 // vector, self.splits)
        return (self.splits - 1) * owned * 128 * consumers * 4 * vector


@lru_cache(maxsize=64)
def share_of_k(weights: Weights, halo_axes: int, split: int) -> ShareOfK:
    conv, stencil, sets = weights.conv, stencil_of(weights.conv), weights.sets
    taps, loads = stencil.phase_taps(), stencil.phase_taps(len(stencil.axes) - halo_axes)
    partial_halo = halo_axes and max(loads) > 1
    require(not (weights.diagonal and partial_halo), "narrow groups need a whole halo")
    # A long sum would drift, so K is split whatever the config says.
    least = 1 if conv.dtype == "float32" else split_k.min_splits(geometry_of(conv), 1)
    if len(taps) > 1:
        require(least == 1, "a cluster reduces only one phase")
        block_loads, block_taps = (
            [sum(each[i::split]) for i in range(split)] for each in (loads, taps)
        )
        require(all(block_taps), "a block would have no taps")
        return ShareOfK(split, 1, sets * max(block_loads), sets * max(block_taps))
    split, all_loads = max(split, least), sets * loads[0]
    require(split <= MAX_CLUSTER, "K is too long for a cluster's accumulators")
    share = ceil_div(all_loads, split)
    require((split - 1) * share < all_loads, "a K-split would be empty")
    return ShareOfK(split, split, share, share * taps[0] // loads[0], all_loads % split > 0)


class Blocks(NamedTuple):
    """The blocks `along_x` in the grid, each of which takes up to `tiles_per_block` tiles."""

    along_x: int
    tiles_per_block: int
    n_tiles: int
    slab_n_tiles: int

    @classmethod
    def in_columns(
        cls, weights: Weights, tiles: Tiles, tile_n: int, k: ShareOfK, cluster_m: int, room: int
    ) -> "Blocks":
        """Each block keeps one column of tiles. The device has `room` for so many blocks."""
        slab_n_tiles = ceil_div(weights.slab_results, tile_n)
        n_tiles = slab_n_tiles * ceil_div(weights.results, weights.slab_results)
        require(tiles.m_tiles * n_tiles < INDEX32_LIMIT, "there are too many tiles")
        require(cluster_m <= tiles.m_tiles, "no two tiles share the weights")
        clusters = ceil_div(tiles.m_tiles, cluster_m)
        if k.splits == 1:
            clusters = min(clusters, max(room // (n_tiles * k.blocks * cluster_m), 1))
        at_once = clusters * cluster_m
        return cls(at_once * n_tiles, ceil_div(tiles.m_tiles, at_once), n_tiles, slab_n_tiles)

    def filling(self, tiles: Tiles, k: ShareOfK, cluster_m: int, room: int) -> "Blocks":
        """As many blocks as have room, which move between columns, if that takes fewer waves."""
        clusters = max(room // (k.blocks * cluster_m), 1)
        waves = ceil_div(ceil_div(tiles.m_tiles, cluster_m) * self.n_tiles, clusters)
        if waves < self.tiles_per_block:
            return self._replace(along_x=clusters * cluster_m, tiles_per_block=waves)
        return self


class Stages(NamedTuple):
    a: int
    a_bytes: int
    b: int
    b_bytes: int
    b_fits: bool
    """Whether all of a block's weights are loaded once."""
    pushed_bytes: int
    """The buffer after the stages for the sums of a K-split, or 0 if they replace the stages."""

    @classmethod
    def of(
        cls,
        weights: Weights,
        tiles: Tiles,
        tile_n: int,
        k: ShareOfK,
        a_stages: int,
        room: int,
        pushed_bytes: int,
        table_bytes: int,
    ) -> "Stages":
        """B gets what A leaves of `room` bytes. A stage of A ends with its prologue's table."""
        rows = tiles.copies * tiles.copy_pixels + ceil_div(table_bytes, weights.row_bytes)
        a_bytes = swizzled_bytes(rows, weights.row_bytes)
        b_bytes = weights.stage_bytes(tile_n)
        room -= a_stages * a_bytes
        if room - pushed_bytes < max(_MIN_B_STAGES, a_stages) * b_bytes:
            pushed_bytes = 0  # Pushing saves less time than a shallow pipeline would lose.
        fitting = min((room - pushed_bytes) // b_bytes, MAX_B_STAGES)
        needed = weights.conv.taps if weights.diagonal else k.k_tiles
        if needed <= fitting:
            return cls(a_stages, a_bytes, needed, b_bytes, True, pushed_bytes)
        streams = fitting >= _MIN_B_STAGES and not weights.diagonal
        require(streams, "the stages do not fit in shared memory")
        return cls(
            a_stages, a_bytes, min(fitting, _MAX_STREAMED_B_STAGES), b_bytes, False, pushed_bytes
        )

    @property
    def nbytes(self) -> int:
        return self.a * self.a_bytes + self.b * self.b_bytes + self.pushed_bytes

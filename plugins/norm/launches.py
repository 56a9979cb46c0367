"""What the kernels need to know of a problem: their macros, their arguments and their grids."""

import dataclasses
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autotune import Device, Divisor, Kernel, Source, Tensor, ctype
from autotune.plugins.norm.problems import Backward, Forward, GroupNorm, Problem

WIDEST_TILE = 256
"""In channels, as in merge.cuh."""

_SOURCES = {
    name: Source(Path(__file__).with_name("kernels") / f"{name}.cu")
    for name in ("reduce", "finalize", "finalize_groups", "apply", "resident", "sum_samples")
}
_WORDS = {16: "uint4", 8: "uint2", 4: "unsigned", 2: "unsigned short"}
SECTOR_BYTES = 32
_NARROW_LIMIT = 2**31

# The pointers in each direction's `Operands`, in order.
_FORWARD_TENSORS = (
    *("x", "residual", "weight", "bias", "running_mean", "running_var", "num_batches_tracked"),
    *("y", "mean", "invstd", "mask"),
)
_BACKWARD_TENSORS = (
    *("x", "grad", "second_grad", "residual", "mask", "mean", "invstd", "weight", "bias"),
    *("grad_x", "grad_residual", "grad_weight", "grad_bias"),
)


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


@dataclass(frozen=True)
class Tiling:
    """Blocks of `lanes` vectors by `depth` rows, of which `tiles` span the channels."""

    lanes: int
    depth: int
    tiles: int

    @classmethod
    def of(
        cls, norm: Problem, threads: int, tile_bytes: int, whole_groups: bool = False
    ) -> "Tiling":
        """Tiles of about equal width, at most `tile_bytes`, that start on whole sectors.

        With `whole_groups`, no group is split, even if a tile is then wider or starts elsewhere.
        """
        vectors, vector_bytes = norm.channels // norm.vector, norm.vector * norm.data.itemsize
        least = math.lcm(norm.group_width, norm.vector) // norm.vector if whole_groups else 1
        most = max(min(tile_bytes // vector_bytes, min(threads, WIDEST_TILE) // norm.vector), least)
        unit = math.lcm(min(SECTOR_BYTES // vector_bytes, most), least)
        unit = unit if unit <= most else least
        lanes = min(
            ceil_div(vectors, ceil_div(vectors, most // unit * unit) * unit) * unit, vectors
        )
        depth = threads // lanes
        if isinstance(norm, GroupNorm):  # Samples may be many and short.
            depth = min(depth, max(norm.rows, norm.vector))
        return cls(lanes, depth, ceil_div(vectors, lanes))

    @classmethod
    def of_whole_rows(cls, norm: Problem, threads: int) -> "Tiling":
        """For a kernel that merges nothing, and so can have tiles as wide as its block."""
        vectors = norm.channels // norm.vector
        lanes = ceil_div(vectors, ceil_div(vectors, threads))
        return cls(lanes, min(threads // lanes, max(norm.rows, 1)), ceil_div(vectors, lanes))

    def columns(self, norm: Problem) -> int:
        """The tiles of all the samples, which are a grid's first axis."""
        return norm.samples * self.tiles

    @property
    def block(self) -> tuple[int, int]:
        return self.lanes, self.depth

    def steps(self, norm: Problem, blocks: int = 1) -> int:
        """The most rows that a thread has, when that many blocks share a tile."""
        return ceil_div(norm.rows, blocks * self.depth)

    def split(self, norm: Problem, blocks: int, run: int | None = None) -> tuple[int, ...]:
        """The `Split` of tile.cuh."""
        steps, longer = divmod(norm.rows, blocks * self.depth)
        return blocks, self.depth, steps, longer, run or self.steps(norm, blocks)


def has_narrow_groups(norm: Problem) -> bool:
    """Whether a tile can hold whole groups, and so one block work out their statistics."""
    return math.lcm(norm.group_width, norm.vector) <= WIDEST_TILE


def operands(norm: Problem, tiles: int) -> tuple[Any, ...]:
    """The first two arguments of every kernel: its `Operands` and its `Shape`."""
    signature = norm.tensors()
    is_forward = isinstance(norm, Forward)
    names = _FORWARD_TENSORS if is_forward else _BACKWARD_TENSORS
    scalars = ("momentum", "eps", "negative_slope") if is_forward else ("negative_slope",)
    tensors = signature.tensors
    members: list[object] = [
        _in_vectors(norm, tensors[name]).argument(name) if name in tensors else None
        for name in names
    ]
    members += [name if name in signature.scalars else 0.0 for name in scalars]
    if isinstance(norm, Forward):
        members.append(int(norm.cumulative))
    shape: tuple[object, ...] = norm.rows, norm.channels
    if isinstance(norm, GroupNorm):
        shape += norm.groups, Divisor(norm.group_width), Divisor(tiles)
    return tuple(members), shape


def _in_vectors(norm: Problem, tensor: Tensor) -> Tensor:
    """A slice as the kernels count it."""
    if tensor.is_dense or not tensor.pitch:
        return tensor
    return norm.mask_bytes.pitched(tensor.pitch // norm.vector)


def _pitches(norm: Problem) -> dict[str, int]:
    """For each tensor that may be a slice. It is 0 for a dense one."""
    names = ("x", "y") if isinstance(norm, Forward) else ("x", "grad", "second_grad")
    return {name: getattr(norm, f"{name}_pitch") for name in names}


def head(norm: Problem, device: Device, prefetch_mb: int) -> int:
    """The elements of x to prefetch, on the devices that can."""
    count = min((prefetch_mb << 20) // norm.data.itemsize, norm.data.size)
    return count if device.capability >= 90 and not norm.x_pitch else 0


def kernel(
    name: str,
    norm: Problem,
    device: Device,
    threads: int,
    *,
    loads: int = 1,
    evict_first: bool = False,
    finalizes: bool = False,
    spares_l2: bool = False,
) -> Kernel:
    """The kernel `norm_<name>`, with about `loads` vectors in flight in each thread."""
    pitches, norm = _pitches(norm), _without_what_is_unused(name, norm)
    backward = norm if isinstance(norm, Backward) else None
    second_grad = bool(backward and backward.second_grad)
    tensors = 1 + bool(backward) + second_grad + norm.residual
    vectors = norm.samples * norm.rows * max(norm.channels, *pitches.values()) // norm.vector
    return _SOURCES[name].kernel(
        f"norm_{name}",
        DTYPE=ctype(norm.dtype),
        PARAMETER_DTYPE=ctype(norm.parameter.dtype),
        VECTOR=norm.vector,
        WORD=_WORDS[norm.vector * norm.data.itemsize],
        INDEX=ctype("int32" if vectors < _NARROW_LIMIT else "int64"),
        ALIGNED=device.alignment >= 16,
        **{f"SLICED_{tensor.upper()}": bool(pitch) for tensor, pitch in pitches.items()},
        BACKWARD=bool(backward),
        GROUPED=isinstance(norm, GroupNorm),
        TRAINING=norm.training,
        ACTIVATION=norm.activation or "none",
        RESIDUAL=norm.residual,
        MASK=norm.mask,
        SECOND_GRAD=second_grad,
        GRAD_RESIDUAL=bool(backward and backward.grad_residual),
        THREADS=threads,
        UNROLL=ceil_div(loads, tensors),
        EVICT_FIRST=evict_first,
        SPARES_L2=spares_l2,
        RESIDENT=name == "resident",
        FINALIZES=finalizes,
    )


def _without_what_is_unused(name: str, norm: Problem) -> Problem:
    """Layers that differ only in what a kernel ignores share one compile of it."""
    plain: dict[str, Any] = {"activation": None, "residual": False, "mask": False}
    reads_only_partials = name in ("finalize", "finalize_groups", "sum_samples")
    if isinstance(norm, Forward):
        return (
            dataclasses.replace(norm, **plain) if name == "reduce" or reads_only_partials else norm
        )
    if reads_only_partials or (name == "apply" and norm.rereads_grad_residual):
        rereads = name == "apply"
        return dataclasses.replace(norm, **plain, second_grad=False, grad_residual=rereads)
    return norm

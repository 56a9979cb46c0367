"""What the kernels need to know of a problem: their macros, their arguments and their grids."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autotune import Device, Kernel, Source, ctype
from autotune.plugins.norm.problems import Backward, Forward, Problem

WIDEST_TILE = 256
"""In channels, as in merge.cuh."""

_SOURCES = {
    name: Source(Path(__file__).with_name("kernels") / f"{name}.cu")
    for name in ("reduce", "finalize", "apply", "resident")
}
_WORDS = {16: "uint4", 8: "uint2", 4: "unsigned", 2: "unsigned short"}
_SECTOR_BYTES = 32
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
    def of(cls, norm: Problem, threads: int, tile_bytes: int) -> "Tiling":
        """Tiles of about equal width, at most `tile_bytes`, that start on whole sectors."""
        vectors, vector_bytes = norm.channels // norm.vector, norm.vector * norm.data.itemsize
        most = min(tile_bytes // vector_bytes, min(threads, WIDEST_TILE) // norm.vector)
        unit = min(_SECTOR_BYTES // vector_bytes, most)
        lanes = min(ceil_div(vectors, ceil_div(vectors, most) * unit) * unit, vectors)
        return cls(lanes, threads // lanes, ceil_div(vectors, lanes))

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


def operands(norm: Problem) -> tuple[Any, ...]:
    """The first two arguments of every kernel: its `Operands` and its `Shape`."""
    signature = norm.tensors()
    is_forward = isinstance(norm, Forward)
    names = _FORWARD_TENSORS if is_forward else _BACKWARD_TENSORS
    scalars = ("momentum", "eps", "negative_slope") if is_forward else ("negative_slope",)
    members: list[object] = [name if name in signature.tensors else None for name in names]
    members += [name if name in signature.scalars else 0.0 for name in scalars]
    if isinstance(norm, Forward):
        members.append(int(norm.cumulative))
    return tuple(members), (norm.rows, norm.channels)


def head(norm: Problem, device: Device, prefetch_mb: int) -> int:
    """The elements of x to prefetch, on the devices that can."""
    count = min((prefetch_mb << 20) // norm.data.itemsize, norm.data.size)
    return count if device.capability >= 90 else 0


def kernel(
    name: str,
    norm: Problem,
    device: Device,
    threads: int,
    *,
    loads: int = 1,
    evict_first: bool = False,
    finalizes: bool = False,
) -> Kernel:
    """The kernel `norm_<name>`, with about `loads` vectors in flight in each thread."""
    norm = _without_what_is_unused(name, norm)
    backward = norm if isinstance(norm, Backward) else None
    second_grad = bool(backward and backward.second_grad)
    tensors = 1 + bool(backward) + second_grad + norm.residual
    return _SOURCES[name].kernel(
        f"norm_{name}",
        DTYPE=ctype(norm.dtype),
        PARAMETER_DTYPE=ctype(norm.parameter.dtype),
        VECTOR=norm.vector,
        WORD=_WORDS[norm.vector * norm.data.itemsize],
        INDEX=ctype("int32" if norm.mask_bytes.size < _NARROW_LIMIT else "int64"),
        ALIGNED=device.alignment >= 16,
        BACKWARD=bool(backward),
        TRAINING=norm.training,
        ACTIVATION=norm.activation or "none",
        RESIDUAL=norm.residual,
        MASK=norm.mask,
        SECOND_GRAD=second_grad,
        GRAD_RESIDUAL=bool(backward and backward.grad_residual),
        THREADS=threads,
        UNROLL=ceil_div(loads, tensors),
        EVICT_FIRST=evict_first,
        RESIDENT=name == "resident",
        FINALIZES=finalizes,
    )


def _without_what_is_unused(name: str, norm: Problem) -> Problem:
    """Layers that differ only in what a kernel ignores share one compile of it."""
    plain: dict[str, Any] = {"activation": None, "residual": False, "mask": False}
    if isinstance(norm, Forward):
        return dataclasses.replace(norm, **plain) if name in ("reduce", "finalize") else norm
    if name == "finalize" or (name == "apply" and norm.rereads_grad_residual):
        rereads = name == "apply"
        return dataclasses.replace(norm, **plain, second_grad=False, grad_residual=rereads)
    return norm

"""Cuts a reduction into passes, and gives pass.cuh its macros and its argument."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autotune import Divisor, Kernel, Launch, Plan, Source, Tensor, ctype, require
from autotune.plugins.reduce.problems import Reduction, Sum

_NARROW_LIMIT = 2**31 - 2**10  # This leaves room for a last block that runs past the end.


def source(name: str) -> Source:
    return Source(Path(__file__).with_name("kernels") / name)


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def power_of_two(least: int) -> int:
    """The first one that is not below `least`."""
    return 1 << (max(least, 1) - 1).bit_length()


@dataclass(frozen=True)
class Pass:
    problem: Reduction
    number: int
    length: int
    chunks: int
    head: int
    """The `count` for `prefetch_head`."""

    @property
    def is_last(self) -> bool:
        return self.chunks == 1

    @property
    def k(self) -> int:
        return math.prod(self.problem.kept)

    @property
    def partials(self) -> Tensor:
        """What it leaves for the next pass. Only a sum needs more bits than the input has."""
        problem = self.problem
        widened = isinstance(problem, Sum) and problem.input.itemsize < 4
        shape = problem.outer, self.chunks * self.k, problem.inner
        return Tensor(shape, "float32" if widened else problem.dtype)

    @property
    def itemsize(self) -> int:
        """That of its input."""
        return (self.partials if self.number else self.problem.input).itemsize

    def items(self, width: int = 1) -> int:
        return self.problem.outer * self.chunks * (self.problem.inner // width)

    def kernel(self, source: Source, name: str, **macros: int) -> Kernel:
        whole, partial = ctype(self.problem.dtype), ctype(self.partials.dtype)
        return source.kernel(
            name,
            INPUT=partial if self.number else whole,
            OUTPUT=whole if self.is_last else partial,
            INDEX=ctype("uint64" if self.is_wide else "uint32"),
            **macros,
        )

    def argument(self, width: int = 1) -> tuple[Any, ...]:
        """A `Pass` for threads that have `width` columns each."""
        problem, columns = self.problem, self.problem.inner // width
        require(columns < 2**31, "the axes after the reduced one have too many elements")
        reads = self._names(self.number - 1) if self.number else ("x", None)
        writes = self._names("" if self.is_last else self.number)
        sizes = self.items(width), self.length, problem.inner, Divisor(columns)
        chunks = Divisor(self.chunks), *divmod(self.length, self.chunks)
        return *reads, *writes, *sizes, *chunks, self.k, self.head

    @property
    def workspace(self) -> dict[str, Tensor]:
        tensors = self.partials, Tensor(self.partials.shape, "int32")
        named = zip(self._names(self.number), tensors, strict=True)
        return {name: tensor for name, tensor in named if name and not self.is_last}

    @property
    def is_wide(self) -> bool:
        return self.items() >= _NARROW_LIMIT

    def _names(self, suffix: int | str) -> tuple[str, str | None]:
        return f"values{suffix}", f"indices{suffix}" if self.problem.writes_indices else None


def in_passes(
    problem: Reduction,
    prefetch_mb: int,
    chunks: Callable[[int, int], int],
    launch: Callable[[Pass], Launch],
) -> Plan:
    """Passes until one chunk is left. `chunks(number, length)` says how many a pass makes."""
    launches: list[Launch] = []
    workspace: dict[str, Tensor] = {}
    length, head = (
        problem.length,
        min((prefetch_mb << 20) // problem.input.itemsize, problem.input.size),
    )
    while problem.output.size:
        step = Pass(problem, len(launches), length, max(chunks(len(launches), length), 1), head)
        launches.append(launch(step))
        workspace |= step.workspace
        if step.is_last:
            break
        length, head = step.partials.shape[1], 0
    return Plan(launches, workspace)

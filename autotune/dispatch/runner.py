"""The second half of every call: it allocates, launches, and returns the results."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from autotune.backends.generated import Scope, each
from autotune.backends.program import NO_DETOUR, Detour, Inlined
from autotune.contract import Array, Tensor
from autotune.dispatch.arrays import ArrayAdapter, adapter_for
from autotune.dispatch.operands import share_memory

Path = tuple[int, ...]
"""An argument's position, and then any indices into it."""

Run = Callable[..., Any]
"""Takes each argument, followed by its value."""


@dataclass(frozen=True)
class Operand:
    """Something that the caller passes to the launch, and how the call must treat it."""

    path: Path
    span: range = range(0)
    """The bytes around its address in which an overlap with another operand matters."""
    is_read: bool = True
    is_written: bool = False
    needs_copy: bool = False
    may_be_written: bool = False
    """Whether the kernel could write it, although it is not meant to."""
    strided: Tensor | None = None
    """How the kernel expects it, if that is not dense."""


@dataclass(frozen=True)
class Runner:
    """`launch` takes the values of the `operands`, then the addresses of the `new` arrays."""

    adapter: ArrayAdapter
    ordinal: int
    launch: Inlined
    operands: Mapping[str, Operand]
    new: Mapping[str, Tensor] = field(default_factory=dict)
    results: Sequence[str] = ()
    """The names of the arrays that are returned. New ones that are not are scratch space."""

    def function(self, arguments: int) -> Run:
        """The function for calls with that many arguments."""
        paths = [operand.path for operand in self.operands.values()]
        pairs = ((self.operands[x], self.operands[y]) for x, y in self._hazards())
        detours = [_overlap_test(a, b) for a, b in pairs]
        if any(operand.needs_copy for operand in self.operands.values()):
            detours = ["True"]
        run = self._define(arguments, paths, " or ".join(detours))
        return self.adapter.on_device(self.ordinal, run)

    def _hazards(self) -> Iterator[tuple[str, str]]:
        """The pairs that could overlap, each with a written operand first."""
        spanning = (name for name, operand in self.operands.items() if operand.span)
        names = sorted(spanning, key=lambda name: not self.operands[name].is_written)
        pairs = itertools.combinations(names, 2)
        return (pair for pair in pairs if self.operands[pair[0]].is_written)

    def _define(self, arguments: int, paths: Sequence[Path], needs_copies: str = "") -> Run:
        adapter, scope = self.adapter, Scope()
        arrays = dict(zip(self.operands, map(_array, paths), strict=True))
        values = ", ".join(map(_value, paths))
        lines = [f"def run({each('arg#, value#, ', range(arguments))}):"]
        detour = NO_DETOUR
        if needs_copies:
            on_lists = self._define(1, [(0, index) for index in range(len(paths))])
            scope["on_copies"] = partial(self._on_copies, on_lists)
            detour = Detour(needs_copies, f"on_copies([{', '.join(arrays.values())}], [{values}])")
        # Each call allocates its workspace, so the library keeps streams and graphs apart.
        for number, (name, tensor) in enumerate(self.new.items()):
            lines.append(each(adapter.allocation(scope, tensor, self.ordinal), [number]))
            arrays[name] = f"new{number}"
        launched = [*map(_value, paths), *(f"address{n}" for n in range(len(self.new)))]
        lines.append(f"stream = {adapter.stream(scope, self.ordinal)}")
        lines.append(self.launch(scope, launched, detour))
        if adapter.must_keep and self.new:
            must_keep, keep = map(scope.name, (adapter.must_keep, adapter.keep))
            new = ", ".join(arrays[name] for name in self.new)
            lines.append(f"if stream and {must_keep}(stream): {keep}([{new}])")
        if adapter.note_writes and self._written:
            written = "".join(f"{arrays[name]}, " for name in self._written)
            lines.append(f"{scope.name(adapter.note_writes)}(({written}))")
        lines.append(f"return {', '.join(arrays[name] for name in self.results)}")
        return scope.define("\n    ".join(lines))

    @property
    def _written(self) -> list[str]:
        return [name for name, operand in self.operands.items() if operand.is_written]

    def _on_copies(self, run: Run, given: list[Array], given_values: list[Any]) -> Any:
        """`run` on copies of the arrays that need one, or that overlap an output."""
        arrays = dict(zip(self.operands, given, strict=True))
        values = dict(zip(self.operands, given_values, strict=True))
        overlapped = self._overlapped_inputs(arrays, values)
        copies = {}
        for name, operand in self.operands.items():
            if operand.needs_copy or name in overlapped:
                adapter = adapter_for(name, arrays[name])
                copy = adapter.dense_copy if operand.is_read else adapter.empty_like
                if operand.strided:
                    copy = partial(adapter.strided_copy, tensor=operand.strided)
                copies[name] = copy(arrays[name])
                values[name] = adapter.address(copies[name])
        # The arrays only stand for the results, so the copies need not take their places.
        results = run(given, list(values.values()))
        for name, made in copies.items():
            operand = self.operands[name]
            if operand.is_written or (operand.may_be_written and name not in overlapped):
                self.adapter.assign(arrays[name], made)
        self.adapter.keep(list(copies.values()))
        return results

    def _overlapped_inputs(
        self, arrays: Mapping[str, Array], values: Mapping[str, Any]
    ) -> set[str]:
        """Every config was checked on separate arrays, so it gets no others."""
        found = set()
        for written, other in self._hazards():
            a, b = self.operands[written], self.operands[other]
            apart = values[other] - values[written]
            if a.span.start - b.span.stop < apart < a.span.stop - b.span.start:
                if not b.is_written:
                    found.add(other)
                elif share_memory(self.adapter, arrays[written], arrays[other]):
                    raise ValueError(f"outputs must not overlap, but {written} and {other} do")
        return found


def _overlap_test(a: Operand, b: Operand) -> str:
    """An expression that is false only if the two share no byte."""
    apart = f"{_value(b.path)} - {_value(a.path)}"
    test = f"{a.span.start - b.span.stop} < {apart} < {a.span.stop - b.span.start}"
    if a.strided and b.strided and a.strided.pitch and b.strided.pitch:
        # Slices of one array, as in a concatenation, may interleave.
        pitch = math.gcd(*(x.itemsize * (x.pitch or 0) for x in (a.strided, b.strided)))
        row_a, row_b = (x.itemsize * x.shape[-1] for x in (a.strided, b.strided))
        test += f" and not {row_a} <= ({apart}) % {pitch} <= {pitch - row_b}"
    return test


def _array(path: Path) -> str:
    return f"arg{path[0]}{each('[#]', path[1:])}"


def _value(path: Path) -> str:
    return f"value{path[0]}{each('[#]', path[1:])}"

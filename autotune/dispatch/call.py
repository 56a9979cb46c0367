"""One kind of call, validated and planned, so that repeating it is an allocation and a launch."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from autotune.backends import open_backend
from autotune.backends.program import Program
from autotune.contract import WIDEST_ALIGNMENT, Array, Op, Signature, Tensor
from autotune.dispatch.arrays import HOST, Kind, Layout, kind_of
from autotune.dispatch.choice import Choice, choose


class Call:
    """Made from the first call's arrays, and valid for all with the same layouts and options."""

    def __init__(
        self,
        op: Op[Any],
        describe: Callable[..., object],
        inputs: Mapping[str, Array | None],
        options: tuple[object, ...],
        outs: tuple[Array, ...],
    ) -> None:
        given = {name: array for name, array in inputs.items() if array is not None}
        labelled = {**given, **_labelled(outs)}
        self._kind, self._ordinal = _common_home(labelled or inputs)
        layouts = {label: self._kind.inspect(array)[0] for label, array in labelled.items()}
        tensors = {label: self._tensor(layout) for label, layout in layouts.items()}

        self.op = op
        self.problem = describe(*map(tensors.get, inputs), *options)
        self._signature = signature = op.tensors(self.problem)
        self._results = [name for name in signature.outputs if name not in signature.inputs]
        _require_operands(signature, self._results, tensors, list(_labelled(outs)))

        # The addresses of a call come in the order of these names.
        self._names = [*given, *self._results[: len(outs)]]
        self._inputs = list(given)
        self._strided = {
            name
            for name, layout in zip(self._names, layouts.values(), strict=True)
            if not layout[3]
        }
        offsets = (layout[4] for layout in layouts.values() if layout[3])
        self._alignment = math.gcd(WIDEST_ALIGNMENT, *offsets)
        self._backend = open_backend("cpu" if self._ordinal == HOST else f"cuda:{self._ordinal}")
        self._device = dataclasses.replace(self._backend.device, alignment=self._alignment)
        self._allocators = {
            name: self._kind.allocator(signature.outputs[name], self._ordinal)
            for name in self._results
        }

    @cached_property
    def choice(self) -> Choice:
        return choose(self.op, self.problem, self._device)

    @cached_property
    def _compiled(self) -> tuple[Program | None, dict[str, Callable[[], tuple[Array, int]]]]:
        """The program, unless there is nothing to write, and an allocator for each workspace."""
        if not self._signature.bytes_written:
            return None, {}
        plan = self.op.plan(self.problem, self._device, self.choice.config)
        workspace = {
            name: self._kind.allocator(tensor, self._ordinal)
            for name, tensor in plan.workspace.items()
        }
        return Program(self._backend, plan, self._signature), workspace

    def run(self, arrays: list[Array], addresses: list[int], values: dict[str, Any]) -> Any:
        """Launch on the given inputs and outputs, with the run-time scalars in `values`."""
        kind = self._kind
        if not kind.is_current(self._ordinal):
            with kind.switched_to(self._ordinal):
                return self.run(arrays, addresses, values)
        values.update(zip(self._names, addresses, strict=False))
        results = arrays[len(self._inputs) :]
        if results or self._strided:
            return self._run_with_care(dict(zip(self._names, arrays, strict=True)), values)
        for name, allocate in self._allocators.items():
            result, values[name] = allocate()
            results.append(result)
        self._launch(values)
        return results[0] if len(results) == 1 else self._returned(results, arrays)

    def _run_with_care(self, given: dict[str, Array], values: dict[str, Any]) -> Any:
        """Strided arrays, and outputs that share memory with an operand, go through copies."""
        for name in self._signature.outputs.keys() & given.keys():
            if isinstance(given[name], np.ndarray) and not given[name].flags.writeable:
                raise ValueError(f"{name if name in self._inputs else 'out'} is read-only")
        overlapping = [name for name in self._results if self._overlaps(name, given, values)]
        temporaries: dict[str, Array] = {}
        for name in self._strided.intersection(self._inputs):
            temporaries[name] = self._kind.dense_copy(given[name])
            _, values[name] = self._kind.inspect(temporaries[name])
        for name, allocate in self._allocators.items():
            if name not in given:
                given[name], values[name] = allocate()
            elif name in self._strided or name in overlapping:
                temporaries[name], values[name] = allocate()
        self._launch(values)
        if temporaries:
            for name in self._signature.outputs.keys() & temporaries.keys():
                given[name][...] = temporaries[name]
            self._kind.release(list(temporaries.values()))
        return self._returned([given[name] for name in self._results], list(given.values()))

    def _launch(self, values: dict[str, Any]) -> None:
        program, workspace = self._compiled
        scratch = []
        for name, allocate in workspace.items():
            array, values[name] = allocate()
            scratch.append(array)
        if program:
            program.launch(values, self._kind.stream(self._ordinal))
        if scratch:
            self._kind.release(scratch)

    def _overlaps(self, name: str, given: dict[str, Array], addresses: dict[str, Any]) -> bool:
        return name in given and any(
            addresses[name] < addresses[other] + array.nbytes
            and addresses[other] < addresses[name] + given[name].nbytes
            for other, array in given.items()
            if other != name
        )

    def _returned(self, results: list[Array], arrays: list[Array]) -> Any:
        """The new outputs; or, for an op that has none, those that it changed in place."""
        results = results or [arrays[self._inputs.index(name)] for name in self._signature.outputs]
        return results[0] if len(results) == 1 else tuple(results)

    def _tensor(self, layout: Layout) -> Tensor:
        return Tensor(tuple(layout[0]), self._kind.dtype_name(layout[1]))


def _labelled(outs: tuple[Array, ...]) -> dict[str, Array]:
    return {"out" if len(outs) == 1 else f"out[{i}]": array for i, array in enumerate(outs)}


def _common_home(arrays: Mapping[str, Array]) -> tuple[Kind, int]:
    """The kind and the device that all of a call's arrays must share."""
    homes = {}
    for name, array in arrays.items():
        kind = kind_of(name, array)
        homes[name] = kind, kind.inspect(array)[0][2]
    (first, home), *others = homes.items()
    for name, other in others:
        if other != home:
            error = ValueError if other[0] is home[0] else TypeError
            raise error(f"{name} is a {_described(*other)}, but {first} is a {_described(*home)}")
    return home


def _described(kind: Kind, ordinal: int) -> str:
    return f"{kind.name} on {'the CPU' if ordinal == HOST else f'cuda:{ordinal}'}"


def _require_operands(
    signature: Signature, results: list[str], given: Mapping[str, Tensor], outs: list[str]
) -> None:
    if outs and len(outs) != len(results):
        raise TypeError(f"out must give {len(results)} arrays ({', '.join(results)})")
    expected = dict(signature.inputs)
    expected |= {out: signature.outputs[name] for out, name in zip(outs, results, strict=False)}
    for name, tensor in expected.items():
        if name not in given:
            raise TypeError(f"{name} must be an array, not None")
        if given[name].dtype != tensor.dtype:
            raise TypeError(f"{name} must have dtype {tensor.dtype}, not {given[name].dtype}")
        if given[name].shape != tensor.shape:
            raise ValueError(f"{name} must have shape {tensor.shape}, not {given[name].shape}")

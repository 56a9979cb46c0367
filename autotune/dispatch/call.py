"""One kind of call, validated and planned, so that repeating it is an allocation and a launch."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from autotune.backends import open_backend
from autotune.backends.program import Program
from autotune.contract import WIDEST_ALIGNMENT, Array, Op
from autotune.dispatch.arrays import HOST, device_name, kind_of
from autotune.dispatch.choice import Choice, choose
from autotune.dispatch.operands import common_home, out_labels, require_scalars, require_tensors
from autotune.dispatch.state import State, backing_array, lend

Values = dict[str, Any]
"""Each operand's address and each scalar, by name."""


class Call:
    """Made from the first call's arguments, and valid for all with the same layouts and options."""

    def __init__(
        self,
        op: Op[Any],
        describe: Callable[..., object],
        inputs: Mapping[str, Array | None],
        options: Sequence[object],
        outs: Sequence[Array],
        scalars: Sequence[str],
    ) -> None:
        labels = out_labels(len(outs))
        states = {name: backing_array(x) for name, x in inputs.items() if isinstance(x, State)}
        arrays = {name: x for name, x in inputs.items() if x is not None and name not in states}
        arrays |= zip(labels, outs, strict=True)
        self._kind, self._ordinal = kind, ordinal = common_home(arrays or states or inputs)
        tensors = {label: kind_of(label, x).tensor(x) for label, x in (arrays | states).items()}

        self.op = op
        self.problem = describe(*map(tensors.get, inputs), *options)
        self.signature = signature = op.tensors(self.problem)
        results = [name for name in signature.outputs if name not in signature.inputs]
        if outs and len(outs) != len(results):
            raise TypeError(f"out must give {len(results)} arrays ({', '.join(results)})")
        names = dict(zip([*inputs, *labels], [*inputs, *results], strict=False))
        expected = {label: signature.outputs[names[label]] for label in labels}
        require_tensors({**signature.inputs, **expected}, tensors)
        require_scalars(signature, scalars)

        # An input left as None has no name, so that it cannot hide an output or a scalar.
        self._names = [*(name if name in tensors else "" for name in inputs), *results[: len(outs)]]
        self._returned = results or list(signature.outputs)
        self._state = next(iter(states), None)
        self._new = {name: kind.allocator(signature.outputs[name], ordinal) for name in results}
        used = {label: x for label, x in arrays.items() if names[label] in signature.tensors}
        self._survey(used, names)

    def _survey(self, arrays: Mapping[str, Array], names: Mapping[str, str]) -> None:
        """Find which arrays are written, which need dense copies, and which could overlap."""
        kind = self._kind
        self._written: list[str] = []
        self._strided: list[str] = []
        dense: dict[str, int] = {}
        alignment = WIDEST_ALIGNMENT
        for label, array in arrays.items():
            if names[label] in self.signature.outputs:
                if not kind.is_writable(array):
                    raise ValueError(f"{label} is read-only or broadcast, and cannot be written")
                self._written.append(names[label])
            if kind.is_dense(array):
                dense[names[label]] = array.nbytes
                alignment = math.gcd(alignment, kind.inspect(array)[1])
            else:
                self._strided.append(names[label])
        self._hazards = [
            (name, dense[name], other, dense[other])
            for name, other in itertools.permutations(dense, 2)
            if name in self._written and dense[name] and dense[other]
        ]
        self._plain = not (self._written or self._strided) and len(self._new) > 0
        self._backend = open_backend(device_name(self._ordinal))
        self._device = dataclasses.replace(self._backend.device, alignment=alignment)

    @cached_property
    def choice(self) -> Choice:
        return choose(self.op, self.problem, self._device)

    def run(self, operands: Sequence[Array], addresses: Sequence[object], values: Values) -> Any:
        """Launch on the inputs and any `out` arrays, with the run-time scalars in `values`."""
        if self._ordinal != HOST and self._ordinal != self._kind.current_ordinal():
            with self._kind.switched_to(self._ordinal):
                return self.run(operands, addresses, values)
        values.update(zip(self._names, addresses))  # noqa: B905 (a keyword triples the cost)
        if self._plain:
            results = []
            for name, allocate in self._new.items():
                result, values[name] = allocate()
                results.append(result)
            self._launch(values)
        else:
            results = self._run_with_care(dict(zip(self._names, operands)), values)  # noqa: B905
        return results[0] if len(results) == 1 else tuple(results)

    def _run_with_care(self, arrays: dict[str, Array], values: Values) -> list[Array]:
        """Strided arrays, and written ones that share memory with another, go through copies."""
        kind = self._kind
        copies: dict[str, Array] = {}
        for name in (*self._strided, *self._overlapping(values)):
            if name in self._new:
                copies[name], values[name] = self._new[name]()
            else:
                copies[name] = kind.dense_copy(arrays[name])
                _, values[name] = kind.inspect(copies[name])
        for name, allocate in self._new.items():
            if name not in arrays:
                arrays[name], values[name] = allocate()
        self._launch(values)
        for name in self._written:
            if name in copies:
                kind.assign(arrays[name], copies[name])
            kind.note_write(arrays[name])
        if copies:
            kind.release(list(copies.values()))
        return [arrays[name] for name in self._returned]

    def _overlapping(self, addresses: Values) -> set[str]:
        found = set()
        for name, nbytes, other, other_bytes in self._hazards:
            if -nbytes < addresses[name] - addresses[other] < other_bytes:
                if other in self._written:
                    raise ValueError(f"out arrays must not overlap, but {name} and {other} do")
                found.add(name)
        return found

    @cached_property
    def _launch(self) -> Callable[[Values], None]:
        """Compiled at the first launch, with no step that this call can do without."""
        if not self.signature.bytes_written:
            return lambda values: None
        kind, ordinal, state = self._kind, self._ordinal, self._state
        plan = self.op.plan(self.problem, self._device, self.choice.config)
        program = Program(self._backend, plan, self.signature)
        workspace = {name: kind.allocator(part, ordinal) for name, part in plan.workspace.items()}

        def launch(values: Values) -> None:
            program.launch(values, kind.stream(ordinal))

        def launch_with_workspace(values: Values) -> None:
            # A fresh one each time: the library's allocator keeps streams and graphs apart.
            scratch = []
            for name, allocate in workspace.items():
                array, values[name] = allocate()
                scratch.append(array)
            launch(values)
            kind.release(scratch)

        stateless = launch_with_workspace if workspace else launch
        if state is None:
            return stateless
        return lambda values: lend(
            values[state], kind, ordinal, lambda address: stateless(values | {state: address})
        )

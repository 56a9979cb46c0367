"""One kind of call, validated and planned, so that repeating it is an allocation and a launch.

Python takes as long over a few function calls as the driver does over a launch. So what a call
runs is put together from closures, with no step that this call can do without.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from autotune.contract import WIDEST_ALIGNMENT, Array, Op, Tensor
from autotune.dispatch.arrays import Allocator, Values, adapter_for
from autotune.dispatch.choice import Choice
from autotune.dispatch.operands import common_location, out_labels, require_scalars, require_tensors
from autotune.dispatch.prepared import prepare
from autotune.dispatch.shortcut import Shortcut, shortcut_for
from autotune.dispatch.state import Launcher, State, backing_array, with_state

Runner = Callable[[Sequence[Array], Sequence[Array], Values], Any]
"""Takes a call's inputs, its `out` arrays and the values, and returns the results."""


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
        self._labels = labels = out_labels(len(outs))
        states = {name: backing_array(x) for name, x in inputs.items() if isinstance(x, State)}
        arrays = {name: x for name, x in inputs.items() if x is not None and name not in states}
        arrays |= zip(labels, outs, strict=True)
        self._adapter, self._ordinal = common_location(arrays or states or inputs)
        tensors = {label: adapter_for(label, x).tensor(x) for label, x in (arrays | states).items()}

        self.op = op
        try:
            self.problem = describe(*map(tensors.get, inputs), *options)
        except AttributeError as error:
            if error.obj is not None or not (absent := inputs.keys() - tensors.keys()):
                raise
            raise TypeError(f"{' or '.join(sorted(absent))} must be an array, not None") from None
        self.signature = signature = op.tensors(self.problem)
        results = [name for name in signature.outputs if name not in signature.inputs]
        if outs and len(outs) != len(results):
            raise TypeError(f"out must have one array for each of {results}, not {len(outs)}")
        out_names = dict(zip(labels, results, strict=False))
        expected = {label: signature.outputs[name] for label, name in out_names.items()}
        require_tensors({**signature.inputs, **expected}, tensors)
        require_scalars(signature, scalars)

        self._parameters = list(inputs)
        self._inputs = {name: at for at, name in enumerate(inputs) if name in signature.inputs}
        self._new = self._allocators({name: signature.outputs[name] for name in results})
        self._state = next(iter(states), None)
        self._classify(arrays, {name: name for name in self._inputs if name in arrays} | out_names)
        self._is_simple = len(results) == 1 and not (self._written or self._strided)

    def _allocators(self, tensors: Mapping[str, Tensor]) -> dict[str, Allocator]:
        return {
            name: self._adapter.allocator(name, x, self._ordinal) for name, x in tensors.items()
        }

    def _classify(self, arrays: Mapping[str, Array], names: Mapping[str, str]) -> None:
        """Find which arrays are written, which need dense copies, and which could overlap."""
        adapter = self._adapter
        self._written: list[str] = []
        self._strided: list[str] = []
        dense: dict[str, int] = {}
        alignment = WIDEST_ALIGNMENT
        for label, name in names.items():
            if name in self.signature.outputs:
                if not adapter.is_writable(arrays[label]):
                    raise ValueError(f"{label} is read-only or broadcast, and cannot be written")
                self._written.append(name)
            if adapter.is_dense(arrays[label]):
                dense[name] = arrays[label].nbytes
                alignment = math.gcd(alignment, adapter.address(arrays[label]))
            else:
                self._strided.append(name)
        self._hazards = [
            (name, dense[name], other, dense[other])
            for name, other in itertools.permutations(dense, 2)
            if name in self._written and dense[name] and dense[other]
        ]
        self._prepared = prepare(self.op, self.problem, self._ordinal, alignment)

    @property
    def choice(self) -> Choice:
        return self._prepared.choice

    @cached_property
    def run(self) -> Runner:
        """The function that runs the call. The kernels are compiled when it is first needed."""
        launch, stream = self._launcher(), self._adapter.stream_getter(self._ordinal)

        def run_general(inputs: Sequence[Array], outs: Sequence[Array], values: Values) -> Any:
            arrays, copies = self._gather(inputs, outs, values)
            launch(values, stream())
            return self._deliver(arrays, copies)

        if not self._is_simple:
            return self._adapter.on_device(self._ordinal, run_general)
        (allocate,) = self._new.values()

        def run_simple(inputs: Sequence[Array], outs: Sequence[Array], values: Values) -> Any:
            result = allocate(values)
            launch(values, stream())
            return result

        return self._adapter.on_device(self._ordinal, run_simple)

    @cached_property
    def shortcut(self) -> Shortcut | None:
        """For a call on CuPy arrays, if all that it needs is one new array."""
        if not (self._is_simple and self.signature.bytes_written) or self._prepared.workspace:
            return None
        (name,) = self._new
        result = self.signature.outputs[name]
        shortcut = shortcut_for(self._prepared, self._parameters, name, result, self._ordinal)
        return self._adapter.on_device(self._ordinal, shortcut)

    def _launcher(self) -> Launcher:
        if not self.signature.bytes_written:
            return lambda values, stream: None
        adapter, ordinal, state = self._adapter, self._ordinal, self._state
        names = [*self.signature.tensors, *self._prepared.workspace, *self.signature.scalars]
        bound = self._prepared.bound(names)
        workspace = self._allocators(self._prepared.workspace).values()

        def launch(values: Values, stream: int) -> None:
            # Each call allocates its workspace, so the library keeps streams and graphs apart.
            scratch = [allocate(values) for allocate in workspace]
            bound(*[values[name] for name in names], stream)
            if scratch:
                adapter.release(scratch)

        return launch if state is None else with_state(state, adapter, ordinal, launch)

    def _gather(
        self, inputs: Sequence[Array], outs: Sequence[Array], values: Values
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """The operands, and dense copies of those that are strided or overlap an input."""
        arrays = {name: inputs[position] for name, position in self._inputs.items()}
        for position, (name, allocate) in enumerate(self._new.items()):
            if outs:
                arrays[name], values[name] = outs[position], values[self._labels[position]]
            else:
                arrays[name] = allocate(values)
        copies: dict[str, Array] = {}
        for name in (*self._strided, *self._overlapping(values)):
            if name in self._new:
                copies[name] = self._new[name](values)
            else:
                copies[name] = self._adapter.dense_copy(arrays[name])
                values[name] = self._adapter.address(copies[name])
        return arrays, copies

    def _overlapping(self, addresses: Values) -> set[str]:
        found = set()
        for name, nbytes, other, other_bytes in self._hazards:
            if -nbytes < addresses[name] - addresses[other] < other_bytes:
                if other in self._written:
                    raise ValueError(f"outputs must not overlap, but {name} and {other} do")
                found.add(name)
        return found

    def _deliver(self, arrays: dict[str, Array], copies: dict[str, Array]) -> Any:
        """The new outputs; or, for an op that has none, those that it changed in place."""
        for name in self._written:
            if name in copies:
                self._adapter.assign(arrays[name], copies[name])
            self._adapter.note_write(arrays[name])
        if copies:
            self._adapter.release(list(copies.values()))
        results = [arrays[name] for name in self._new or self.signature.outputs]
        return results[0] if len(results) == 1 else tuple(results)

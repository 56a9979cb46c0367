"""One kind of library call, validated and planned, so that repeating it only runs it."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from autotune.contract import DTYPES, WIDEST_ALIGNMENT, Array, Op, Signature
from autotune.dispatch.arrays import adapter_for
from autotune.dispatch.choice import Choice
from autotune.dispatch.operands import (
    common_location,
    out_labels,
    require_scalars,
    require_tensors,
    require_writable,
    span_of,
)
from autotune.dispatch.prepared import prepare
from autotune.dispatch.runner import Operand, Path, Run, Runner
from autotune.dispatch.state import State, backing_array, with_state


class Call:
    """Made from the first call's arguments, and valid for all with the same layouts and options.

    The arguments of `run` are the inputs, then `out`, then the scalars.
    """

    def __init__(
        self,
        op: Op[Any],
        describe: Callable[..., object],
        as_called: Callable[..., Signature],
        inputs: Mapping[str, Array | None],
        options: Sequence[object],
        out: Array | Sequence[Array] | None,
        scalars: Sequence[str],
        differentiable: str | None,
        strided: Collection[str] = (),
    ) -> None:
        is_listed = isinstance(out, tuple | list) and len(out) > 0
        outs: Sequence[Array] = () if out is None else out if is_listed else (out,)
        labels = out_labels(len(outs))
        states = {name: backing_array(x) for name, x in inputs.items() if isinstance(x, State)}
        arrays = {name: x for name, x in inputs.items() if x is not None and name not in states}
        arrays |= zip(labels, outs, strict=True)
        self._adapter, self._ordinal = common_location(arrays or states or inputs)
        tensors = {label: adapter_for(label, x).tensor(x) for label, x in (arrays | states).items()}
        for label, x in arrays.items():
            if ("out" if label in labels else label) in strided:
                tensors[label] = self._adapter.strided_tensor(x)
        if "out" in strided:
            described = tuple(map(tensors.get, labels)) if len(labels) > 1 else tensors.get("out")
            describe = partial(describe, out=described)

        try:
            problem = describe(*map(tensors.get, inputs), *options)
        except AttributeError as error:
            if error.obj is not None or not (absent := inputs.keys() - tensors.keys()):
                raise
            raise TypeError(f"{' or '.join(sorted(absent))} must be an array, not None") from None
        self._signature = signature = as_called(problem, **{x: tensors.get(x) for x in inputs})
        results = [name for name in signature.outputs if name not in signature.inputs]
        if outs and len(outs) != len(results):
            raise TypeError(f"out must have one array for each of {results}, not {len(outs)}")
        if not outs and not all(signature.outputs[name].is_dense for name in results):
            raise TypeError("out must be an array, since only dense results are allocated")
        expected = dict(zip(labels, map(signature.outputs.__getitem__, results), strict=False))
        require_tensors({**signature.inputs, **expected}, tensors)
        require_scalars(signature, scalars)
        self._require_no_gradient(op, arrays, differentiable)

        self._arguments = len(inputs) + 2
        self._state = next(iter(states), None)
        self._alignment = WIDEST_ALIGNMENT
        self._operands: dict[str, Operand] = {}
        for at, name in enumerate(inputs):
            if name in signature.inputs:
                self._add(name, name, arrays.get(name), (at,))
        for at, (name, label) in enumerate(zip(results, labels, strict=False)):
            self._add(name, label, arrays[label], (len(inputs), at)[: 1 + is_listed])
        for at, name in enumerate(scalars):
            self._operands[name] = Operand((len(inputs) + 1, at))
        # An op with no new outputs returns those that it changed in place.
        self._results = results or list(signature.outputs)
        self.prepared = prepare(op, problem, self._ordinal, self._alignment)
        self.run: Run = self._compile_and_run

    @property
    def choice(self) -> Choice:
        return self.prepared.choice

    def _require_no_gradient(
        self, op: Op[Any], arrays: Mapping[str, Array], differentiable: str | None
    ) -> None:
        if not any(DTYPES[tensor.dtype].is_float for tensor in self._signature.outputs.values()):
            return
        for label, array in arrays.items():
            if self._adapter.needs_gradient(array):
                cure = (
                    'PyTorch\'s own function, under torch.compile(backend="autotune") if you like'
                )
                raise ValueError(
                    f"{label} requires a gradient, which this call of {op.name} would drop. Use "
                    f"{f'{differentiable} or ' if differentiable else ''}{cure}. If no gradient is "
                    "wanted, detach the tensor or call under torch.no_grad()."
                )

    def _add(self, name: str, label: str, array: Array | None, path: Path) -> None:
        if array is None:  # It is a state.
            self._operands[name] = Operand(path)
            return
        adapter = self._adapter
        if is_written := name in self._signature.outputs:
            require_writable(label, adapter, array)
        tensor = self._signature.tensors[name]
        if fits := adapter.has_layout(array, tensor):
            self._alignment = math.gcd(self._alignment, adapter.address(array))
        is_read, strided = name in self._signature.inputs, None if tensor.is_dense else tensor
        self._operands[name] = Operand(
            path, span_of(adapter, array), is_read, is_written, not fits, strided=strided
        )

    def _compile_and_run(self, *arguments: object) -> Any:
        adapter, ordinal, operands = self._adapter, self._ordinal, self._operands
        new = {name: x for name, x in self._signature.outputs.items() if name not in operands}
        new |= self.prepared.workspace
        own = dict(zip(self._signature.tensors, self.prepared.signature.tensors, strict=True))
        names = [own.get(name, name) for name in (*operands, *new)]
        program = self.prepared.program()
        launch = program.inlined(names)
        if self._state and self._signature.bytes_written:
            launch = with_state(names.index(self._state), adapter, ordinal, program.bound(names))
        runner = Runner(adapter, ordinal, launch, operands, new, self._results)
        self.run = runner.function(self._arguments)
        return self.run(*arguments)

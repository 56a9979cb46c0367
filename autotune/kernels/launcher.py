"""Launches a tunable kernel on its caller's arrays, with the config that dispatch chooses."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from autotune.backends import open_backend
from autotune.backends.program import Program
from autotune.contract import WIDEST_ALIGNMENT, Config, Op, Plan, Rejected, UsageError
from autotune.dispatch import Choice, choose
from autotune.dispatch.arrays import (
    HOST,
    ArrayAdapter,
    CupyAdapter,
    Values,
    adapter_for,
    device_name,
)
from autotune.dispatch.operands import common_location
from autotune.kernels.declaration import Declaration
from autotune.kernels.problem import KernelProblem, is_fixed, is_value
from autotune.kernels.shortcut import shortcut_for

Inspector = Callable[[Any, str, Values], tuple[Any, ...]]


class Launcher:
    """Made from one call's arguments, and valid for all with the same layouts and fixed values."""

    def __init__(
        self,
        kernel: Declaration,
        op: Op[KernelProblem],
        arguments: Mapping[str, Any],
        config: Config | None,
    ) -> None:
        self._op, self._config = op, config
        self.calls = 0
        self._has_constants = bool(kernel.constants)
        self._problem = problem = KernelProblem.of(arguments, kernel.planned)
        self._signature = signature = op.tensors(problem)
        arrays = {name: arguments[name] for name in problem.arrays}
        self._adapter, self._ordinal = location_of(kernel, arrays)
        self._backend = open_backend(device_name(self._ordinal))
        self._written = list(signature.outputs)
        for name in self._written:
            if not self._adapter.is_writable(arrays[name]):
                raise ValueError(f"{name} is read-only or broadcast, and cannot be written")
        self._unfit = {name for name, array in arrays.items() if not _is_fit(name, array)}
        sizes = {n: x.nbytes for n, x in problem.arrays.items() if n not in kernel.constants}
        self._hazards = [
            (written, sizes[written], other, sizes[other])
            for written, other in itertools.product(self._written, sizes)
            if other not in self._written
        ]

    @cached_property
    def choice(self) -> Choice:
        op, problem, device = self._op, self._problem, self._backend.device
        try:
            if not self._config:
                return choose(op, problem, device, self._build)
            op.plan(problem, device, self._config)
        except Rejected as rejection:
            raise UsageError(str(rejection)) from None
        config = op.complete(self._config)
        return Choice(op.name, problem, device.name, config, "user", "The call names it.")

    @cached_property
    def run(self) -> Callable[[Mapping[str, Any], Values], None]:
        """Takes the call's arguments, and their addresses and run-time scalars."""
        launch, adapter = self._program.launch, self._adapter
        stream, hazards, unfit = adapter.stream_getter(self._ordinal), self._hazards, self._unfit
        noted = self._written if adapter.tracks_writes else ()

        def run(arguments: Mapping[str, Any], values: Values) -> None:
            copied = unfit
            for written, written_bytes, other, other_bytes in hazards:
                if -written_bytes < values[written] - values[other] < other_bytes:
                    copied = copied | {other}  # The config was checked on separate arrays.
            if copied:
                copies = {n: adapter_for(n, arguments[n]).dense_copy(arguments[n]) for n in copied}
                values |= {n: adapter_for(n, x).address(x) for n, x in copies.items()}
            launch(values, stream())
            if copied:
                for name in copied.intersection(self._written):
                    adapter.assign(arguments[name], copies[name])
                adapter.release(list(copies.values()))
            for name in noted:
                adapter.note_write(arguments[name])

        return adapter.on_device(self._ordinal, run)

    def shortcut(self, arguments: Mapping[str, Any]) -> Callable[..., bool] | None:
        """A quicker way to repeat the call, if it has one."""
        if self._has_constants or not isinstance(self._adapter, CupyAdapter):
            return None
        run_time, ordinal = self._signature.scalars, self._ordinal
        shortcut = shortcut_for(self._program, arguments, run_time, self._hazards, ordinal)
        return shortcut and self._adapter.on_device(ordinal, shortcut)

    @cached_property
    def _program(self) -> Program:
        return self._build(self._op.plan(self._problem, self._backend.device, self.choice.config))

    def _build(self, plan: Plan) -> Program:
        return Program(self._backend, plan, self._signature)


def location_of(kernel: Declaration, arrays: Mapping[str, Any]) -> tuple[ArrayAdapter, int]:
    """The adapter and the device of a call. A constant may be on the host wherever that is."""
    return common_location(
        {
            name: array
            for name, array in arrays.items()
            if name not in kernel.constants or adapter_for(name, array).ordinal(array) != HOST
        }
    )


def _is_fit(name: str, array: Any) -> bool:
    adapter = adapter_for(name, array)
    return adapter.is_dense(array) and not adapter.address(array) % WIDEST_ALIGNMENT


class Inspectors(defaultdict[type, Inspector]):
    """For each type of argument, what gives its part of a call's key, as an adapter does."""

    def __init__(self, planned: frozenset[str]) -> None:
        super().__init__(lambda: self._inspect_new_type)
        self._planned = planned

    def _inspect_new_type(self, argument: object, name: str, values: Values) -> tuple[Any, ...]:
        inspect: Inspector
        if not is_value(argument):
            KernelProblem.of({name: argument}, ())  # It has the clearer error.
            inspect = adapter_for(name, argument).inspect
        else:
            inspect = _inspect_fixed if is_fixed(argument) else self._inspect_float
        self[type(argument)] = inspect
        return inspect(argument, name, values)

    def _inspect_float(self, value: Any, name: str, values: Values) -> tuple[Any, ...]:
        values[name] = value
        return type(value), name in self._planned and repr(value)


def _inspect_fixed(value: Any, name: str, values: Values) -> tuple[Any, ...]:
    # The text of a struct tells 0.0 from -0.0.
    return (repr(value),) if isinstance(value, tuple) else (type(value), value)

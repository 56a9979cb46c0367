"""A plan, compiled, loaded and packed, so that a launch only fills in what changes."""

import dataclasses
from collections.abc import Callable, Container, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from autotune.backends.arguments import ArgumentBlock
from autotune.backends.binaries import Binary, build
from autotune.backends.constants import bind_with_constants
from autotune.backends.generated import Scope
from autotune.backends.pointers import UserTensor
from autotune.backends.protocol import Backend, Slot, Step, Stream
from autotune.backends.scalars import REFUSALS
from autotune.contract import AutotuneError, Launch, Plan, Signature

Bound = Callable[..., None]
"""Takes addresses and run-time scalars by position, then a stream, and launches."""


class Detour(NamedTuple):
    """Source for a condition on the addresses alone, and for what then replaces the launch."""

    condition: str = "False"
    result: str = ""


Inlined = Callable[[Scope, Sequence[str], Detour], str]
"""Takes expressions for those values, and gives statements that launch on `stream`."""

NO_DETOUR = Detour()

# Each thread borrows argument blocks of its own, which is quicker than taking a lock. A loop's
# addresses repeat, and then the blocks hold them already.
_LAUNCH = """try:
        [held, rare, {parts}] = binding = {idle}.pop()
    except IndexError:
        [held, rare, {parts}] = binding = {bind}()
    if held != (wanted := ({addresses}stream,)):
        if {detour.condition}: {idle}.append(binding); return {detour.result}
        [{rare_parts}] = rare
        {rare_statements}
        binding[0] = wanted
    {statements}
    {idle}.append(binding)"""
_ADDRESS = "{0}[0] = {value}"
_INSIDE = "{0}[0] = {value} + {1}"
_TENSOR_MAP = "{0}[:] = {1}[{value}]"
_SCALAR = """try: {0}({1}, 0, {value})
except REFUSALS: {2}({1}, 0, {value})"""
_STREAM = "{0}[0] = stream"
_STEP = "if status := {0}(): {1}(status)"

_Statement = tuple[str, str | None, Sequence[Any]]
"""A template from above, the name of the value that it stores, and the objects that it uses."""


class Program:
    """Compiles the plan's kernels, unless their `binaries` are given."""

    def __init__(
        self,
        backend: Backend,
        plan: Plan,
        signature: Signature,
        binaries: Sequence[Binary] | None = None,
    ) -> None:
        writable = [*(signature.outputs.keys() - signature.inputs.keys()), *plan.workspace]
        if stray := set(plan.zeroed).difference(writable):
            raise AutotuneError(
                f"the plan zeroes {min(stray)!r}, but only these outputs and workspaces can start "
                f"at zero: {sorted(writable)}"
            )
        whole = {*plan.zeroed, *(name for x in plan.launches for name in x.constants.values())}
        if strided := [
            name for name, x in signature.tensors.items() if x.strides and name in whole
        ]:
            raise AutotuneError(
                f"{strided[0]} is not dense, so it cannot be zeroed or be a constant"
            )
        if binaries is None:
            binaries = [build(backend.compiler, kernel) for kernel in plan.kernels]
        self.plan, self.binaries = plan, binaries
        self._backend, self._scalars, self._zeroed = backend, signature.scalars, plan.zeroed
        self._buffers = {**signature.tensors, **plan.workspace}
        self._launches = queued_launches(plan, binaries)
        self.writable: set[str] = set()
        """The buffers that some kernel takes through a pointer that may not be const."""
        self._statements = self._bind()
        self.names = tuple(dict.fromkeys(name for _, name, _ in self._statements if name))
        """The tensors, workspaces and scalars that the launches use."""

    def bound(self, names: Sequence[str]) -> Bound:
        """`launch(*values, stream)`, for a value of each name. It ignores those that it can.

        Any thread may call it, on any stream of the current device, also during a graph's capture.
        """
        scope, values = Scope(), [f"value{number}" for number in range(len(names))]
        body = self.inlined(names)(scope, values, NO_DETOUR)
        return scope.define(f"def launch({', '.join([*values, 'stream'])}):\n    {body}")

    def inlined(self, names: Sequence[str]) -> Inlined:
        """As `bound`, for a generated function that can do without the cost of a call."""
        if missing := [name for name in self.names if name not in names]:
            raise TypeError(f"the plan also needs {', '.join(missing)}")

        def write(scope: Scope, values: Sequence[str], detour: Detour) -> str:
            given = dict(zip(names, values, strict=True))

            # A scalar that the scope names is a constant.
            varying = {name for name in self._scalars if name in given and given[name] not in scope}

            def bind() -> list[Any]:
                rare, usual = map(_parts, _parted(self._bind(), varying))
                return [None, rare, *usual]

            rare, usual = _parted(self._statements, varying)
            rare_parts, rare_lines = _written("rare", rare, given)
            parts, lines = _written("part", usual, given)
            scope["REFUSALS"] = REFUSALS
            return _LAUNCH.format(
                idle=scope.name([bind()]),
                bind=scope.name(bind),
                addresses="".join(f"{given[name]}, " for name in names if name in self._buffers),
                detour=detour,
                rare_parts=rare_parts,
                rare_statements="\n        ".join(rare_lines),
                parts=parts,
                statements="\n    ".join(lines),
            )

        return write

    def launch(self, values: Mapping[str, Any], stream: Stream) -> None:
        """Launch with the values by name."""
        self._launch(*[values[name] for name in self.names], stream)

    @cached_property
    def _launch(self) -> Bound:
        return self.bound(self.names)

    def _bind(self) -> list[_Statement]:
        """Fresh argument blocks. Every value is stored first, so a bad one launches nothing."""
        stores: list[_Statement] = []
        steps: list[Step] = []
        for name in self._zeroed:
            slot, step = self._backend.bind_zeroing(self._buffers[name].nbytes)
            stores.append((_ADDRESS, name, [slot]))
            steps.append(step)
        for launch, binary in self._launches:
            block = ArgumentBlock(launch, binary.parameters, self._buffers, self._scalars)
            step = self._backend.bind(binary, launch, block)
            if launch.constants:
                step = bind_with_constants(self._backend, binary, launch, block, self._buffers)
            steps.append(step)
            self.writable |= block.writable
            stores += [self._store_address(name, slot) for name, slot in block.slots]
            stores += [(_SCALAR, name, parts) for name, *parts in block.scalars]
            stores += [
                (_TENSOR_MAP, described.tensor, [place, self._backend.tensor_maps(described)])
                for described, place in block.tensor_maps
            ]
        stores += [(_STREAM, None, [step.stream]) for step in steps]
        return stores + [(_STEP, None, [step.enqueue, step.recover]) for step in steps]

    def _store_address(self, name: str, slot: Slot) -> _Statement:
        tensor = self._buffers[name]
        offset = tensor.offset if isinstance(tensor, UserTensor) else 0
        return (_INSIDE, name, [slot, offset]) if offset else (_ADDRESS, name, [slot])


def queued_launches(plan: Plan, binaries: Sequence[Binary]) -> list[tuple[Launch, Binary]]:
    """The launches that have blocks. One cannot overlap unless a kernel comes just before it."""
    queued: list[tuple[Launch, Binary]] = []
    for launch, binary in zip(plan.launches, binaries, strict=True):
        if launch.constants or (plan.zeroed and not queued):
            launch = dataclasses.replace(launch, overlap=False)
        if all(launch.grid_xyz):
            queued.append((launch, binary))
    return queued


def _parted(
    statements: Sequence[_Statement], varying: Container[str]
) -> tuple[list[_Statement], list[_Statement]]:
    """Those that run only when an address or the stream has changed, and those that always run."""
    rare, usual = list[_Statement](), list[_Statement]()
    for statement in statements:
        template, name, _ = statement
        (usual if template is _STEP or name in varying else rare).append(statement)
    return rare, usual


def _parts(statements: Sequence[_Statement]) -> tuple[Any, ...]:
    return tuple(part for *_, objects in statements for part in objects)


def _written(
    prefix: str, statements: Sequence[_Statement], values: Mapping[Any, str]
) -> tuple[str, list[str]]:
    """The names of the statements' parts, and their lines of source."""
    parts, lines = list[str](), list[str]()
    for template, name, objects in statements:
        own = [f"{prefix}{len(parts) + number}" for number in range(len(objects))]
        lines += template.format(*own, value=values.get(name)).splitlines()
        parts += own
    return ", ".join(parts), lines

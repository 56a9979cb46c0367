"""Launches a tunable kernel on its caller's arrays, with a config that is known to be right."""

from typing import Any

from autotune.backends import open_backend
from autotune.backends.program import Program
from autotune.contract import WIDEST_ALIGNMENT, Config, Op
from autotune.dispatch import Choice
from autotune.dispatch.arrays import device_name
from autotune.dispatch.runner import Operand, Run, Runner
from autotune.kernels.arguments import Arguments
from autotune.kernels.entry import value_of
from autotune.kernels.problem import KernelProblem
from autotune.kernels.selection import selection_for


class Launcher:
    """Made from one call's arguments, and valid for all with the same layouts and fixed values."""

    def __init__(self, op: Op[KernelProblem], arguments: Arguments, config: Config | None) -> None:
        # The arguments are not kept, since their arrays would then never be freed.
        self._op, self._problem, self._roles = op, arguments.problem, arguments.roles
        self._names, self._signature = list(arguments.given), arguments.signature(of_buffers=False)
        self._backend = open_backend(device_name(arguments.ordinal))
        self._selection = selection_for(op, arguments, config)
        self._programs: dict[Config, Program] = {}
        self.run: Run = self._settle_and_run

    @property
    def choice(self) -> Choice:
        return self._selection.choice(self._program)

    def _settle_and_run(self, *pairs: Any) -> None:
        arguments = Arguments(self._roles, dict(zip(self._names, pairs[::2], strict=True)))
        config = self._selection.serving(arguments, self._program, self._launch)
        run = self._runner(config, arguments)
        if self._selection.is_settled(config):
            self.run = run
        run(*pairs)

    def _launch(self, config: Config, given: dict[str, Any]) -> None:
        pairs = (part for value in given.values() for part in (value, value_of(value)))
        self._runner(config, Arguments(self._roles, given))(*pairs)

    def _program(self, config: Config) -> Program:
        if config not in self._programs:
            plan = self._op.plan(self._problem, self._backend.device, config)
            self._programs[config] = Program(self._backend, plan, self._signature)
        return self._programs[config]

    def _runner(self, config: Config, arguments: Arguments) -> Run:
        program = self._program(config)
        operands = {name: _operand(name, arguments, program) for name in arguments.paths}
        launch = program.inlined(list(operands))
        runner = Runner(arguments.adapter, arguments.ordinal, launch, operands)
        return runner.function(len(self._names))


def _operand(name: str, arguments: Arguments, program: Program) -> Operand:
    path, is_written = arguments.paths[name], name in arguments.written
    if not (buffer := arguments.buffers.get(name)):
        return Operand(path)
    adapter, array = buffer.adapter, buffer.array
    if name in arguments.roles.constants:  # It is read before the kernel starts.
        return Operand(path, needs_copy=not adapter.is_plain(array))
    if arguments.is_strided(name):  # It is never copied, so only another output is in its way.
        return Operand(path, buffer.span if is_written else range(0), is_written=is_written)
    # Users' kernels assume what their allocators give, so a misaligned view is copied.
    is_fit = adapter.is_plain(array) and not adapter.address(array) % WIDEST_ALIGNMENT
    return Operand(
        path,
        buffer.span,
        is_written=is_written,
        needs_copy=not is_fit,
        may_be_written=name in program.writable and adapter.is_writable(array),
    )

"""The op that a declared kernel stands for."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from autotune.contract import (
    WIDEST_ALIGNMENT,
    Algorithm,
    Config,
    Device,
    Kernel,
    Launch,
    Op,
    Plan,
    Signature,
    Source,
    Value,
    require,
)
from autotune.contract.by_name import ByName
from autotune.kernels.declaration import Declaration
from autotune.kernels.problem import KernelProblem
from autotune.store import fingerprint
from autotune.store.code_digest import code_digest


def kernel_op(kernel: Declaration, source: Source) -> Op[KernelProblem]:
    """An op that can be planned and launched. Tuning gives it operands, data and a reference."""

    def plan(problem: KernelProblem, device: Device, /, **tunables: Value) -> Plan:
        # Users' kernels assume what their allocators give, so a call copies a misaligned view.
        require(device.alignment == WIDEST_ALIGNMENT, "the arrays are not aligned")
        known = {"device": device, **problem.by_name, **tunables}
        grid, block, shared_bytes, options = (
            kernel.launch[label](known) for label in ("grid", "block", "shared_bytes", "options")
        )
        options = [options] if isinstance(options, str) else options
        macros, values = {name: tunables[name] for name in kernel.macros}, problem.fixed | tunables
        compiled = source.kernel(kernel.name, **macros).with_options(*options)
        launch = Launch(
            dataclasses.replace(compiled, variables=tuple(kernel.roles.constants)),
            _whole("grid", grid),
            _whole("block", block),
            tuple(values.get(name, name) for name in kernel.args),
            _whole("shared_bytes", shared_bytes),
            constants={name: name for name in kernel.roles.constants},
        )
        return Plan([launch])

    where = [on_problem(constraint, kernel) for constraint in kernel.constraints]
    return Op(
        _op_name(kernel, source),
        KernelProblem,
        lambda problem: Signature({}, {}),
        Config(kernel.short_name),
        {kernel.short_name: Algorithm(plan, kernel.space, where=where)},
    )


def _op_name(kernel: Declaration, source: Source) -> str:
    """Other code under the same name is another op, so it never gets this one's configs."""
    options = kernel.launch["options"]
    fixed = () if options.names else options({})
    fixed = [fixed] if isinstance(fixed, str) else fixed
    # An option can give the kernel or a header its name, and so decide which code there is.
    any_config = source.kernel(kernel.name, **dict.fromkeys(kernel.macros, 0))
    macros = any_config.with_options(*fixed).defines
    naming = tuple((n, v) for n, v in macros if v == kernel.short_name or v.startswith(('"', "<")))
    code = code_digest(Kernel(source, kernel.name, naming))
    identity = [
        {"name": kernel.name, "defines": (), "source": code},
        [kernel.args, kernel.roles.outputs, kernel.roles.updates, sorted(kernel.space)],
        options.names or options({}),
    ]
    return f"{kernel.short_name}-{fingerprint(identity)[:8]}"


def on_problem(constraint: ByName, kernel: Declaration) -> Callable[..., object]:
    """The constraint as an `Algorithm` takes it, with `problem` in place of the arguments."""
    arguments = (*kernel.passed, *kernel.roles.constants)
    others = [name for name in constraint.names if name not in arguments]
    if len(others) == len(constraint.names):
        return constraint.function

    def holds(problem: KernelProblem, *values: object) -> object:
        return constraint(problem.by_name | dict(zip(others, values, strict=True)))

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(name, kind) for name in ("problem", *others)]
    vars(holds)["__signature__"] = inspect.Signature(parameters)
    return holds


def _whole(label: str, size: Any) -> Any:
    """A size, or a tuple of them, as ints. `np.ceil` and `/` give whole numbers as floats."""
    if isinstance(size, list | tuple):
        return tuple(_whole(label, each) for each in size)
    if not (isinstance(size, int | float | np.number) and size >= 0 and size == int(size)):
        raise TypeError(f"{label} must give whole numbers, not {size!r}")
    return int(size)

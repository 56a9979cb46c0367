"""The op that a tunable function stands for."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from autotune.contract import (
    WIDEST_ALIGNMENT,
    Algorithm,
    Config,
    Device,
    Op,
    Signature,
    Value,
    require,
)
from autotune.contract.declarations import checked_space, expect
from autotune.functions.reach import Reach
from autotune.kernels.arguments import Arguments
from autotune.kernels.declaration import Declaration
from autotune.kernels.op import on_problem
from autotune.kernels.problem import KernelProblem
from autotune.measure.routine import Builder, Routine
from autotune.store import fingerprint

RESULT = "result"
"""The name of the array that a function returns."""

_KIND = inspect.Parameter


def declaration_of(
    function: Callable[..., Any],
    space: Mapping[str, Iterable[Value]],
    roles: Mapping[str, Sequence[str] | None],
    where: object,
) -> Declaration:
    expect(callable(function), f"tunable goes above a function, not {function!r}")
    name = getattr(function, "__name__", type(function).__name__).strip("<>")
    space = checked_space(space)
    parameters = inspect.signature(function).parameters
    takes_any = any(each.kind is _KIND.VAR_KEYWORD for each in parameters.values())
    for tunable in space:
        kind = parameters[tunable].kind if tunable in parameters else None
        is_keyword = kind in (_KIND.KEYWORD_ONLY, _KIND.POSITIONAL_OR_KEYWORD)
        is_taken = is_keyword or (takes_any and kind is None)
        expect(is_taken, f"{name} does not take the tunable {tunable} by keyword")
    expect("self" not in parameters, f"{name} is a method, so tune a plain function that it calls")
    args = [n for n, p in parameters.items() if n not in space and p.kind is not _KIND.VAR_KEYWORD]
    for each in args:
        is_named = parameters[each].kind is not _KIND.VAR_POSITIONAL
        expect(is_named, f"{name} must name each of its arguments, unlike *{each}")
        is_free = each != "config" and (each != RESULT or roles["outputs"] or roles["updates"])
        expect(is_free, f"{each!r} cannot name an argument, since it already means something")
    # A function sees its arrays' strides, so it can have any.
    names = {**roles, "args": args, "constants": (), "strided": args}
    return Declaration(name, names, space, where, {})


class FunctionOp:
    def __init__(self, kernel: Declaration, function: Callable[..., Any]) -> None:
        self.kernel, self.reach = kernel, Reach(function)
        self.invoke = _Invoker(function, kernel.passed)
        self.op = self.built_by(lambda params: None)

    def built_by(
        self, builder: Callable[[Mapping[str, Value]], Builder | None]
    ) -> Op[KernelProblem]:
        """Other code under the same name is another op, so it never gets this one's configs."""
        kernel, reach = self.kernel, self.reach

        def plan(problem: KernelProblem, device: Device, /, **params: Value) -> Routine:
            require(device.alignment == WIDEST_ALIGNMENT, "the copies keep their own alignment")
            code = f"{reach.digest} {reach.versions}"
            return Routine(config=repr(sorted(params.items())), code=code, builder=builder(params))

        identity = [reach.digest, kernel.roles.outputs, kernel.roles.updates, sorted(kernel.space)]
        where = [on_problem(constraint, kernel) for constraint in kernel.constraints]
        return Op(
            f"{kernel.short_name}-{fingerprint(identity)[:8]}",
            KernelProblem,
            lambda problem: Signature({}, {}),
            Config(kernel.short_name),
            {kernel.short_name: Algorithm(plan, kernel.space, where=where)},
        )


def with_result(arguments: Arguments, result: Any) -> Arguments:
    """The arguments, and one more output that stands for what the function returns."""
    roles = dataclasses.replace(arguments.roles, outputs=(*arguments.roles.outputs, RESULT))
    extended = Arguments(roles, {**arguments.given, RESULT: result})
    extended.problem = arguments.problem
    return extended


class _Invoker:
    """Calls the function on its arguments in order, and on a config's tunables."""

    def __init__(self, function: Callable[..., Any], names: Sequence[str]) -> None:
        parameters = inspect.signature(function).parameters
        self.function = function
        positional = [n for n, each in parameters.items() if each.kind < _KIND.KEYWORD_ONLY]
        self._count = next(
            (at for at, n in enumerate(positional) if n not in names), len(positional)
        )
        self._keywords = names[self._count :]

    def __call__(self, args: Sequence[Any], params: Mapping[str, Value]) -> Any:
        if not self._keywords:
            return self.function(*args, **params)
        keywords = dict(zip(self._keywords, args[self._count :], strict=True))
        return self.function(*args[: self._count], **keywords, **params)

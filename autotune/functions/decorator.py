"""`tunable`: a function and its tunables, to be tuned and called as a `TunableKernel` is."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any

from autotune.contract import Tolerance, Value
from autotune.contract.declarations import expect
from autotune.dispatch import is_traced, untraced
from autotune.functions.calling import Caller
from autotune.functions.op import FunctionOp, declaration_of
from autotune.kernels.arguments import Arguments
from autotune.kernels.entry import Entry, entry_for
from autotune.kernels.tunable import Tunables

if TYPE_CHECKING:
    from autotune.kernels.result import KernelResult


def tunable(
    *,
    space: Mapping[str, Iterable[Value]],
    outputs: Sequence[str] = (),
    updates: Sequence[str] = (),
    where: Sequence[Callable[..., object]] = (),
    key: Sequence[str] | None = None,
) -> Callable[[Callable[..., Any]], "TunableFunction"]:
    """Make a function's keyword-only parameters tunable. See docs/functions.md."""
    roles = {"outputs": outputs, "updates": updates, "key": key}
    return lambda function: TunableFunction(function, space, roles, where)


class TunableFunction:
    def __init__(
        self,
        function: Callable[..., Any],
        space: Mapping[str, Iterable[Value]],
        roles: Mapping[str, Sequence[str] | None],
        where: object,
    ) -> None:
        self._kernel = declaration_of(function, space, roles, where)
        functools.update_wrapper(self, function, updated=())
        self._function, self._declared = function, (self._kernel.space, roles, where)
        parameters = inspect.signature(function).parameters
        self._signature = inspect.Signature([parameters[name] for name in self._kernel.passed])
        self._prepared: tuple[FunctionOp, Entry] | None = None

    def tune(
        self,
        /,
        *args: Any,
        expected: Any = None,
        baseline: Tunables | None = None,
        verify: Callable[..., object] | None = None,
        tolerance: Tolerance | None = None,
        trials: int | None = None,
        time: float | None = None,
        seed: int = 0,
        force: bool = False,
        device: str | None = None,
        objective: str = "time",
        l2: str = "cold",
        **kwargs: Any,
    ) -> "KernelResult":
        """Find and store the fastest config that is right on copies of these arguments."""
        start = monotonic()
        # A program that only calls need not load the tuner.
        from autotune.functions.tuning import tune_function
        from autotune.kernels.tuning import kernel_settings
        from autotune.tuning.settings import checked_settings

        for name in inspect.signature(self.tune).parameters.keys() - {"args", "kwargs"}:
            clash = f"{name} is an option of tune too, so pass that argument by position"
            expect(name not in self._kernel.passed[len(args) :], clash)
        given = dict(zip(self._kernel.passed, self._in_order(args, kwargs), strict=True))
        arguments = Arguments(self._kernel.roles, given)
        settings = kernel_settings(checked_settings(trials, time, seed, force, objective, l2))
        op, _ = self._prepare()
        check = expected, baseline, verify, tolerance
        return tune_function(op, arguments, check, settings, device, start)

    def __call__(self, /, *args: Any, config: Tunables | None = None, **kwargs: Any) -> Any:
        """Call the function with the stored winner, or with `config`."""
        if is_traced():
            return untraced(self._call, args, config, kwargs)
        return self._call(args, config, kwargs)

    def _call(self, args: Sequence[Any], config: Tunables | None, kwargs: Mapping[str, Any]) -> Any:
        op, entry = self._prepared or self._prepare()
        if op.reach.is_outdated():  # A kernel or a constant may have been defined again.
            op, entry = self._prepare()
        if kwargs or len(args) != len(self._kernel.passed):
            args = self._in_order(args, kwargs)
        return entry(args, None if config is None else self._kernel.config("config", config))

    def _in_order(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        for name in kwargs.keys() & self._kernel.space.keys():
            raise TypeError(f"{name} is a tunable, so give it as config={{{name!r}: ...}}")
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return [*bound.arguments.values()]

    def _prepare(self) -> tuple[FunctionOp, Entry]:
        """This waits for the first use, when all that the function calls has been defined."""
        kernel, op = self._kernel, FunctionOp(self._kernel, self._function)
        if self._prepared and self._prepared[0].reach.digest == op.reach.digest:
            entry = self._prepared[1]
        else:
            make = functools.partial(Caller, op)
            entry = entry_for(kernel.short_name, kernel.passed, kernel.roles, make)
        self._prepared = op, entry
        return self._prepared

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._function, *self._declared)

    def __repr__(self) -> str:
        return f"<tunable {self._kernel.short_name}{self._signature}>"

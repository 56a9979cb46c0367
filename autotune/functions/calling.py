"""Calls a tunable function on its caller's arrays, with a config that is known to be right."""

from collections.abc import Callable
from typing import Any

from autotune.contract import Config
from autotune.dispatch import Choice
from autotune.functions.op import RESULT, FunctionOp, with_result
from autotune.functions.views import arrays_in, new_arrays, result_like
from autotune.kernels.arguments import Arguments
from autotune.kernels.selection import selection_for


class Caller:
    """Made from one call's arguments, and valid for all with the same layouts and fixed values."""

    def __init__(self, op: FunctionOp, arguments: Arguments, config: Config | None) -> None:
        self._op, self._selection = op, selection_for(op.op, arguments, config)
        self.run: Callable[..., Any] = self._settle_and_run

    @property
    def choice(self) -> Choice:
        return self._selection.choice(_needs_no_build)

    def _settle_and_run(self, *pairs: Any) -> Any:
        kernel, invoke = self._op.kernel, self._op.invoke
        arguments = Arguments(kernel.roles, dict(zip(kernel.passed, pairs[::2], strict=True)))
        is_compared = not self._selection.is_settled(self.choice.config)
        if is_compared and not arguments.adapter.is_capturing(arguments.ordinal):
            arguments = self._with_any_result(arguments)
        config = self._selection.serving(arguments, _needs_no_build, self._launch)
        params = config.params
        if self._selection.is_settled(config):
            self.run = lambda *pairs: invoke(pairs[::2], params)
        return invoke(pairs[::2], params)

    def _with_any_result(self, arguments: Arguments) -> Arguments:
        """Only a call shows what the function returns, and this one writes to copies."""
        buffers = arguments.buffers
        copies = {n: buffers[n].adapter.dense_copy(buffers[n].array) for n in arguments.written}
        given = arguments.replaced(copies)
        assert self._selection.first
        returned = self._op.invoke([*given.values()], self._selection.first.params)
        if not (results := new_arrays(RESULT, returned, arrays_in(given).values())):
            return arguments
        empty = arguments.adapter.empty_like
        return with_result(arguments, result_like({n: empty(x) for n, x in results.items()}))

    def _launch(self, config: Config, given: dict[str, Any]) -> None:
        passed = self._op.kernel.passed
        returned = self._op.invoke([given[name] for name in passed], config.params)
        if len(given) > len(passed):
            results = arrays_in({RESULT: returned})
            for name, target in arrays_in({RESULT: given[RESULT]}).items():
                if name in results and results[name].shape == target.shape:
                    target[...] = results[name]


def _needs_no_build(config: Config) -> None:
    pass

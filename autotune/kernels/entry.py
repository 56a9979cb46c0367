"""Finds each call of a user's kernel in the memo, as `dispatch/dispatcher.py` does a library's."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from autotune.backends.generated import each
from autotune.contract import Config
from autotune.dispatch import memo
from autotune.dispatch.keys import Inspection, entry_scope, inspection, inspector, lookup
from autotune.dispatch.recording import recorders
from autotune.kernels.arguments import Arguments, is_value, is_whole
from autotune.kernels.declaration import Roles

Entry = Callable[[Sequence[Any], Config | None], Any]
"""Takes a call's arguments in order, and the config that it names, if any."""

kernels: WeakValueDictionary[str, Any] = WeakValueDictionary()
"""Each `TunableKernel` by its key, which is all of it that a compiled graph can hold."""

_NUMBERS = """
    elif kind# is float:
        value# = arg#; layout# = {real}
    elif kind# is int or kind# is bool:
        value# = arg#; layout# = {integer}"""


def entry_for(
    label: str, names: Sequence[str], roles: Roles, make: Callable[[Arguments, Config | None], Any]
) -> Entry:
    """`make` prepares each new kind of call, as an object with a `choice` and a `run`.

    That takes each argument, followed by its value.
    """

    def find(key: Hashable, args: Sequence[Any], config: Config | None) -> Any:
        arguments = Arguments(roles, dict(zip(names, args, strict=True)))
        return memo.remember(memo.calls, key, make(arguments, config))

    def report(call: Any) -> None:
        memo.offer(call)
        if recorders:
            advice = "a catalogue names only the ops of plugins, so call its `tune` instead"
            warnings.warn(f"the calls of {label} are not recorded: {advice}", stacklevel=4)

    scope = entry_scope(owner=object(), find=find, report=report)
    inspections = []
    for position, name in enumerate(names):
        numbers, inspect = _BY_FIXING[roles.fixes(name)]
        inspections.append(each(inspection(scope.name(inspect), numbers), [position]))
    start = f"def entry(args, config):\n    [{each('arg#, ', range(len(names)))}] = args"
    end = lookup(len(names), "owner, config", "args, config")
    return scope.define("".join([start, *inspections, end]))


def value_of(argument: object) -> Any:
    """What a launch takes for an argument."""
    return _inspect_run_time(argument)[0]


def _by_type(value: Any) -> tuple[Any, Hashable]:
    if not is_value(value):
        return value, object()  # This matches no call, so that it gets its error.
    return value, (type(value).__name__, getattr(value, "dtype", None))


def _by_value(value: Any) -> tuple[Any, Hashable]:
    # Its text tells 0.0 from -0.0, and makes NaN equal to itself.
    number = value.item() if isinstance(value, np.generic) else value
    return value, (_by_type(value)[1], repr(number))


_inspect_fixed, _inspect_run_time = inspector(_by_value), inspector(_by_type)


def _inspect_by_default(value: Any) -> Inspection:
    is_fixed = isinstance(value, tuple) or is_whole(value)
    return (_inspect_fixed if is_fixed else _inspect_run_time)(value)


_BY_FIXING = {
    True: (_NUMBERS.format(integer="arg#", real="repr(arg#)"), _inspect_fixed),
    None: (_NUMBERS.format(integer="arg#", real="None"), _inspect_by_default),
    False: (_NUMBERS.format(integer="None", real="None"), _inspect_run_time),
}
"""For each answer of `Roles.fixes`, how the commonest numbers and all else are inspected."""

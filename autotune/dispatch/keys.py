"""The first half of every call: from its arguments to their addresses and to its key in the memo.

An argument `arg#` has a `value#`, which is what a launch takes. Its parts of the key are a
`layout#` and a `kind#`, which stand side by side, since a nested tuple is slow to build. A tuple
has a tuple of values and one of layouts. The second half is in `runner.py`.
"""

import sys
from collections.abc import Callable, Hashable
from typing import Any

from autotune.backends.generated import Scope, each
from autotune.contract import WIDEST_ALIGNMENT
from autotune.dispatch import memo
from autotune.dispatch.arrays import ADAPTERS, CupyAdapter, NumpyAdapter, find_adapter
from autotune.dispatch.pytorch import TorchAdapter, is_traced, untraced
from autotune.dispatch.recording import recorders

Inspection = tuple[Any, Hashable, Hashable]
"""An argument's value, layout and kind."""


# A loop repeats its calls, and a key is quicker to compare than to hash.
_LOOKUP = """
    key = {key}{parts}
    known, call = latest.found
    if key != known:
        if call := calls.get(key):
            latest.found = key, call
        else:
            call = find(key, {arguments})
    if explaining or recorders:
        report(call)
    run = call.run
    return run({pairs}{more})"""


def inspection(inspector: str, numbers: str = "") -> str:
    """Statements that set `value#`, `layout#` and `kind#`.

    `numbers` has `elif` clauses on the argument's class. The function named `inspector` takes
    whatever else is not an array of a known class.
    """
    none = "if arg# is None: value# = layout# = kind# = None"
    # Each test costs all the arguments that come after it, and a kernel is seldom given None.
    first, last = ("if", f"el{none}") if numbers else (f"{none}\n    elif", "")
    return f"""
    {first} (kind# := type(arg#)) in CupyAdapter_types:{CupyAdapter.inspection}{numbers}
    elif kind# in TorchAdapter_types:{TorchAdapter.inspection}
    elif kind# in NumpyAdapter_types:{NumpyAdapter.inspection}
    {last}
    else:
        value#, layout#, kind# = {inspector}(arg#)"""


def lookup(count: int, key: str, arguments: str, more: str = "") -> str:
    """Statements that find the call for `count` inspected arguments, and return what it does.

    Its key starts with `key`, `find` also takes `arguments`, and its `run` also takes `more`.
    """
    parts, pairs = (each(text, range(count)) for text in (", layout#, kind#", "arg#, value#, "))
    return _LOOKUP.format(key=key, parts=parts, arguments=arguments, pairs=pairs, more=more)


def entry_scope(**more: object) -> Scope:
    """The globals of a function that inspects a call's arguments, and finds it in the memo."""
    scope = Scope(more, ALIGNMENT=WIDEST_ALIGNMENT, latest=memo.Latest())
    scope.update(calls=memo.calls, explaining=memo.explaining, recorders=recorders)
    scope.update(modules=sys.modules, is_traced=is_traced, untraced=untraced)
    scope.update(other_gpus=CupyAdapter.other_gpus)
    for adapter in ADAPTERS.values():
        scope.update({adapter.__name__: adapter, f"{adapter.__name__}_types": adapter.types})
    return scope


def inspector(inspect_value: Callable[[Any], tuple[Any, Hashable]]) -> Callable[[Any], Inspection]:
    """An inspector for any argument. `inspect_value` takes what is no array or tuple."""

    def inspect_other(argument: Any) -> Inspection:
        if isinstance(argument, tuple | list):
            values, layouts, kinds = zip(*map(inspect, argument), (None,) * 3, strict=True)
            return values, (layouts, kinds), type(argument)
        if adapter := find_adapter(argument):
            adapter.types.add(type(argument))
            return inspect(argument)
        return *inspect_value(argument), None

    source = f"def inspect(arg#):{inspection('inspect_other')}\n    return value#, layout#, kind#"
    scope = entry_scope(inspect_other=inspect_other)
    inspect: Callable[[Any], Inspection] = scope.define(source.replace("#", ""))
    return inspect

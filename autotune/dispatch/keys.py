"""The first half of every call: from its arguments to their addresses and to its key in the memo.

An argument `arg#` has a `value#`, which is what a launch takes, and a `layout#`, which is its part
of the key. A tuple has a tuple of each. The second half is in `runner.py`.
"""

import sys
from collections.abc import Callable, Hashable
from typing import Any

from autotune.backends.generated import Scope
from autotune.contract import WIDEST_ALIGNMENT
from autotune.dispatch import memo
from autotune.dispatch.arrays import ADAPTERS, CupyAdapter, NumpyAdapter, find_adapter
from autotune.dispatch.pytorch import TorchAdapter, is_traced, untraced
from autotune.dispatch.recording import recorders

Inspector = Callable[[Any], tuple[Any, Hashable]]
"""Gives an argument's value and layout."""


def inspection(inspector: str, numbers: str = "") -> str:
    """Statements that set `value#` and `layout#`.

    `numbers` has `elif` clauses on the argument's `kind`. The function named `inspector` takes
    whatever else is not an array of a known class.
    """
    return f"""
    if arg# is None:
        value# = layout# = None
    elif (kind := type(arg#)) in CupyAdapter_types:{CupyAdapter.inspection}{numbers}
    elif kind in TorchAdapter_types:{TorchAdapter.inspection}
    elif kind in NumpyAdapter_types:{NumpyAdapter.inspection}
    else:
        value#, layout# = {inspector}(arg#)"""


def entry_scope(**more: object) -> Scope:
    """The globals of a function that inspects a call's arguments, and finds it in the memo."""
    scope = Scope(more, LOW=WIDEST_ALIGNMENT - 1)
    scope.update(calls=memo.calls, explaining=memo.explaining, recorders=recorders)
    scope.update(sys=sys, is_traced=is_traced, untraced=untraced)
    for adapter in ADAPTERS.values():
        scope.update({adapter.__name__: adapter, f"{adapter.__name__}_types": adapter.types})
    return scope


def inspector(inspect_value: Inspector) -> Inspector:
    """An inspector for any argument. `inspect_value` takes those that are no arrays or tuples."""

    def inspect_other(argument: Any) -> tuple[Any, Hashable]:
        if isinstance(argument, tuple | list):
            values, layouts = zip(*map(inspect, argument), (None, type(argument)), strict=True)
            return values, layouts
        if adapter := find_adapter(argument):
            adapter.types.add(type(argument))
            return inspect(argument)
        return inspect_value(argument)

    source = f"def inspect(arg#):{inspection('inspect_other')}\n    return value#, layout#"
    inspect: Inspector = entry_scope(inspect_other=inspect_other).define(source.replace("#", ""))
    return inspect

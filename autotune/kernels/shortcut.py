"""A shortcut past the launcher for a repeated call on dense CuPy arrays and plain numbers.

It is one straight function, as in `dispatch/shortcut.py`, since loops and dictionaries would cost
as much as the launch. Only positions are pasted into its source, and never a user's names.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from autotune.backends.generated import defined
from autotune.backends.program import Program
from autotune.dispatch.arrays import LOW_BITS, CupyAdapter

Hazard = tuple[str, int, str, int]
"""An array that is written and one that is only read, each with its size in bytes."""

_SHORTCUT = """
def shortcut({args}):
    if not ({guards}):
        return False
    {addresses}
    if {unfit}:
        return False
    launch({args}, current_stream(ordinal).ptr)
    return True
"""
_ARRAY = (
    "type(arg#) is type# and arg#.shape == like# and arg#.dtype is dtype# and arg#._c_contiguous"
)
_NUMBER = "type(arg#) is type#"
_FIXED = "type(arg#) is type# and arg# == like#"


def shortcut_for(
    program: Program,
    arguments: Mapping[str, Any],
    run_time: Collection[str],
    hazards: Sequence[Hazard],
    ordinal: int,
) -> Callable[..., bool] | None:
    """A function that launches and returns True, if its arguments are like these."""
    at = {name: position for position, name in enumerate(arguments)}
    scope: dict[str, Any] = {}
    guards, addresses, unfit = [], [], []
    for name, argument in arguments.items():
        number, is_array = at[name], type(argument) in CupyAdapter.types
        if not (is_array or name in run_time or isinstance(argument, int | None)):
            return None
        guard = _ARRAY if is_array else _NUMBER if name in run_time else _FIXED
        guards.append(guard.replace("#", str(number)))
        scope[f"type{number}"] = type(argument)
        scope[f"like{number}"] = argument.shape if is_array else argument
        if is_array:
            scope[f"dtype{number}"] = argument.dtype
            addresses.append(f"data{number} = arg{number}.data; arg{number} = data{number}.ptr;")
            unfit.append(f"arg{number} & {LOW_BITS} or data{number}.device_id != ordinal")
    unfit += [f"{-w} < arg{at[a]} - arg{at[b]} < {r}" for a, w, b, r in hazards]
    source = _SHORTCUT.format(
        args=", ".join(f"arg{number}" for number in at.values()),
        guards=" and ".join(guards),
        addresses="".join(addresses),
        unfit=" or ".join(unfit),
    )
    import cupy

    scope |= {"current_stream": cupy.cuda.get_current_stream, "ordinal": ordinal}
    return defined(source, launch=program.bound(list(arguments)), **scope)

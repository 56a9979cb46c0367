"""Looking up a name that a user typed."""

import difflib
from collections.abc import Iterable

from autotune.contract.errors import UsageError


def match_name(kind: str, typed: str, known: Iterable[str]) -> str:
    """The known name that `typed` spells in any letter case, or an error with a suggestion."""
    names = {name.casefold(): name for name in known}
    folded = typed.strip().casefold()
    if folded not in names:
        raise unknown_name(kind, typed, names.values())
    return names[folded]


def unknown_name(kind: str, typed: str, known: Iterable[str]) -> UsageError:
    names = {name.casefold(): name for name in known}
    if close := difflib.get_close_matches(typed.casefold(), names, n=1):
        return UsageError(f"there is no {kind} {typed!r}; did you mean {names[close[0]]!r}?")
    choices = f"; choose from {', '.join(names.values())}" if 0 < len(names) <= 16 else ""
    return UsageError(f"there is no {kind} {typed!r}{choices}")

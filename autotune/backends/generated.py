"""Functions that are written out as source, as `dataclasses` writes an `__init__`.

Loops, dictionaries and nested calls would cost a warm call as much as the driver does. Only
positions are pasted into such source, and never a user's names or values.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache
from types import CodeType
from typing import Any


class Scope(dict[str, Any]):
    """The globals of one generated function."""

    def name(self, value: object) -> str:
        """A new name, by which the source can refer to `value`."""
        self[name := f"given{len(self)}"] = value
        return name

    def define(self, source: str) -> Callable[..., Any]:
        """The one function that `source` defines."""
        found: dict[str, Callable[..., Any]] = {}
        scope = dict(self)  # Globals are slow to read from anything but a plain dict.
        exec(_compiled(source), scope, found)
        scope.update(found)
        (function,) = found.values()
        # The interpreter and torch.compile both specialise a code object for one set of globals.
        function.__code__ = function.__code__.replace()
        return function


def each(text: str, numbers: Iterable[int]) -> str:
    """`text` once for each number, which takes the place of every `#`."""
    return "".join(text.replace("#", str(number)) for number in numbers)


@lru_cache(1024)
def _compiled(source: str) -> CodeType:
    return compile(source, f"<{__name__}>", "exec")

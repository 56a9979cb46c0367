"""Functions that ask for what they need by naming their parameters after it."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

from autotune.contract.errors import UsageError
from autotune.contract.names import unknown_name

_KIND = inspect.Parameter


class ByName:
    """`function`, whose parameters must be among the `known` names, or have a default."""

    def __init__(self, label: str, function: Callable[..., Any], known: Collection[str]) -> None:
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):
            raise UsageError(f"{label} must be a function, not {function!r}") from None
        self.label, self.function = label, function
        for each in parameters:
            if each.kind in (_KIND.VAR_POSITIONAL, _KIND.POSITIONAL_ONLY):
                raise UsageError(f"{label} must take its parameters by name, unlike {each}")
            needed = each.default is _KIND.empty and each.kind is not _KIND.VAR_KEYWORD
            if needed and each.name not in known:
                raise UsageError(f"in {label}, {unknown_name('name', each.name, known)}")
        if any(each.kind is _KIND.VAR_KEYWORD for each in parameters):
            self.names = tuple(known)
        else:
            self.names = tuple(each.name for each in parameters if each.name in known)
        leading = tuple(p.name for p in parameters if p.kind is _KIND.POSITIONAL_OR_KEYWORD)
        self.positional = function if leading[: len(self.names)] == self.names else self._by_keyword
        """The function, as one that takes the values of `names` in order."""

    def __call__(self, values: Mapping[str, Any]) -> Any:
        return self.positional(*[values[name] for name in self.names])

    def __str__(self) -> str:
        return f"{self.label}({', '.join(self.names)})"

    def _by_keyword(self, *values: object) -> Any:
        return self.function(**dict(zip(self.names, values, strict=True)))

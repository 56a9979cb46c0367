"""Checks on what a plugin declares, made on the spot so that an error names the author's line."""

import dataclasses
import inspect
import itertools
import math
import numbers
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from autotune.contract.by_name import ByName
from autotune.contract.config import Value, plain_value
from autotune.contract.errors import UsageError
from autotune.contract.tensor import Signature

MOST_VALUES = 1_000_000
"""Of one parameter. Their product has no limit."""

_NAME = re.compile(r"\w[\w.+-]*")
_CATALOGUE_KEYS = {"id", "op", "tags"}


def expect(condition: object, complaint: str) -> None:
    if not condition:
        raise UsageError(complaint)


def all_are(items: object, kind: type) -> bool:
    """Whether `items` is a sequence of at least one `kind`, and of nothing else."""
    return isinstance(items, Sequence) and bool(items) and all(isinstance(i, kind) for i in items)


def require_name(kind: str, name: object) -> None:
    expect(
        isinstance(name, str) and _NAME.fullmatch(name),
        f"the name of {kind} must be one word of letters, digits and _.+-, not {name!r}",
    )


def require_functions(owner: object, *fields: str) -> None:
    for name in fields:
        value = getattr(owner, name)
        expect(callable(value), f"{name} must be a function, not {value!r}")


def require_bound(name: str, bound: object) -> None:
    is_valid = bound is None or (isinstance(bound, numbers.Real) and float(bound) >= 0)
    expect(is_valid, f"a tolerance's {name} must be a number of at least zero, not {bound!r}")


def checked_space(space: Mapping[str, Any]) -> dict[str, tuple[Value, ...]]:
    """The space with each parameter's values as a tuple of plain ones."""
    expect(isinstance(space, Mapping), "a space must be a dict from parameters to their values")
    return {name: _checked_values(name, values) for name, values in space.items()}


def _checked_values(name: str, given: Any) -> tuple[Value, ...]:
    expect(isinstance(name, str) and name != "algorithm", f"{name!r} cannot name a parameter")
    listed = given.ndim if isinstance(given, np.ndarray) else isinstance(given, Sequence)
    if not listed or isinstance(given, str) or not list(itertools.islice(given, 1)):
        wanted = "a tuple of at least one, such as (128,)"
        raise UsageError(f"the values of {name} must be {wanted}, not {given!r}")
    values = tuple(map(plain_value, itertools.islice(given, MOST_VALUES + 1)))
    expect(len(values) <= MOST_VALUES, f"{name}'s values are above the limit of {MOST_VALUES:,}")
    for value in values:
        if not _is_value(value):
            wanted = "a bool, finite number or str, or a tuple of them"
            raise UsageError(f"a value of {name} must be {wanted}, not {value!r}")
    expect(len(set(values)) == len(values), f"the values of {name} repeat")
    return values


def _is_value(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_is_value, value))
    return type(value) in (bool, int, float, str) and _is_storable(value)


def constraints_of(where: Any, known: Collection[str]) -> list[ByName]:
    functions = where if isinstance(where, list | tuple) else [where]
    return [ByName(f"where[{at}]", function, known) for at, function in enumerate(functions)]


def require_plan(plan: Callable[..., object], space: Mapping[str, object]) -> None:
    try:
        inspect.signature(plan).bind("problem", "device", **space)
    except TypeError as error:
        call = ", ".join(["problem", "device", *space])
        raise UsageError(f"the plan function must take ({call}): {error}") from None


def require_problem(problem: type, samples: Sequence[object]) -> None:
    parameters = getattr(problem, "__dataclass_params__", None)
    expect(
        isinstance(problem, type) and parameters and parameters.frozen,
        f"a problem must be a class marked @dataclass(frozen=True), not {problem!r}",
    )
    for field in dataclasses.fields(problem):
        expect(
            field.name not in _CATALOGUE_KEYS,
            f"{problem.__name__} cannot have a field {field.name!r}: catalogues use that key",
        )
    expect(
        samples in ((), []) or all_are(samples, problem),
        f"samples must be a list of {problem.__name__}",
    )


def require_storable(problem: Any) -> None:
    """A problem is a cache's key, so JSON must hold it exactly, and alike in every process."""
    for field in dataclasses.fields(problem):
        if not _is_storable(value := getattr(problem, field.name)):
            wanted = "a bool, a finite number, a string, None or a tuple of them"
            raise UsageError(f"{field.name} must be {wanted}, not {value!r}")


def require_signature(signature: Signature) -> None:
    expect(isinstance(signature, Signature), "tensors must return a Signature")
    expect(signature.outputs, "a Signature needs at least one output")


def _is_storable(value: object) -> bool:
    if isinstance(value, float | np.floating):
        return math.isfinite(value)
    if isinstance(value, tuple):
        return all(map(_is_storable, value))
    return value is None or isinstance(value, int | str | np.integer | np.bool_)

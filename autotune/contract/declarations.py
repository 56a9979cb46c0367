"""Checks on what a plugin declares, made on the spot so that an error names the author's line."""

import dataclasses
import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from autotune.contract.config import Value
from autotune.contract.errors import UsageError
from autotune.contract.tensor import Signature

MOST_CONFIGS = 1_000_000
"""In one op, over all its algorithms. A search plans every config before it tries any."""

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


def require_size(configs: int) -> None:
    expect(
        configs <= MOST_CONFIGS,
        f"a space of {configs:,} configs is above the limit of {MOST_CONFIGS:,} for one op",
    )


def require_space(space: Mapping[str, Sequence[Value]]) -> None:
    expect(isinstance(space, Mapping), "a space must be a dict from parameters to their values")
    for name, values in space.items():
        expect(isinstance(name, str) and name != "algorithm", f"{name!r} cannot name a parameter")
        expect(
            isinstance(values, Sequence) and not isinstance(values, str) and values,
            f"the values of {name} must be a tuple of at least one, such as (128,), not {values!r}",
        )
    require_size(math.prod(map(len, space.values())))
    for name, values in space.items():
        for value in values:
            if type(value) not in (bool, int, float, str) or not _is_storable(value):
                wanted = "a bool, finite number or str"
                raise UsageError(f"a value of {name} must be {wanted}, not {value!r}")
        expect(len(set(values)) == len(values), f"the values of {name} repeat")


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

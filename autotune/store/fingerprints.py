"""The hash that tells whether a stored result still describes today's code."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from autotune.contract import Kernel
from autotune.store.code_digest import code_digest


def fingerprint(value: object) -> str:
    """A hash of a plan, with its kernels' code, or of any other values that a plugin declares.

    A field that has its default is left out, so adding a field changes no fingerprint.
    """
    text = json.dumps(value, default=_plain, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _plain(value: Any) -> object:
    if isinstance(value, np.generic):
        return {value.dtype.name: value.tobytes().hex()}
    if not dataclasses.is_dataclass(value):
        return dict(value) if isinstance(value, Mapping) else list(value)
    fields = {
        name: field
        for name, default in _defaults(type(value))  # type: ignore[arg-type]
        if (field := getattr(value, name)) != default
    }
    return fields | {"source": code_digest(value)} if isinstance(value, Kernel) else fields


@cache
def _defaults(kind: type) -> list[tuple[str, object]]:
    return [
        (f.name, f.default if f.default_factory is dataclasses.MISSING else f.default_factory())
        for f in dataclasses.fields(kind)
        if f.compare
    ]

"""Converts a Python or NumPy number to a kernel's type, or refuses it."""

import cmath
import operator
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from autotune.contract import DTYPES, UsageError

Store = Callable[[memoryview, int, Any], object]
"""Writes a value at an offset in some memory, as `struct.pack_into` does."""

REFUSALS = (TypeError, ValueError, OverflowError, struct.error)
"""What a quick store raises for a value that needs `converted`."""

_FORMATS = {
    "int8": "b",
    "int16": "h",
    "int32": "i",
    "int64": "q",
    "uint8": "B",
    "uint16": "H",
    "uint32": "I",
    "uint64": "Q",
    "float16": "e",
    "float32": "f",
    "float64": "d",
}


def stores(name: str, dtype: np.dtype[Any]) -> tuple[Store, Store]:
    """A quick store, and one for what that refuses."""

    def store(place: memoryview, offset: int, value: Any) -> None:
        np.frombuffer(place, dtype, 1, offset)[0] = converted(name, value, dtype)

    if code := _FORMATS.get(dtype.name):
        return struct.Struct(f"<{code}").pack_into, store
    return store, store


def converted(name: str, value: Any, dtype: np.dtype[Any]) -> Any:
    """`value` as a `dtype`. A float may be rounded, but no other change is allowed."""
    if type(value) is dtype.type and value.itemsize == dtype.itemsize:
        return value.view(dtype) if dtype.kind == "V" else value
    if type(value) is bool and dtype.kind == "b":
        return value
    try:
        number = value.item() if isinstance(value, np.generic) else value
        if isinstance(number, int | float | complex) or hasattr(number, "__float__"):
            return _convert(number, dtype)
    except (*REFUSALS, KeyError):
        pass
    raise UsageError(f"{name} must fit the kernel's {dtype.name}, and {value!r} does not")


def _convert(number: Any, dtype: np.dtype[Any]) -> Any:
    if DTYPES[dtype.name].is_float:
        wide = complex(number) if dtype.kind == "c" else float(number)
        with np.errstate(over="ignore", invalid="ignore"):
            narrow = dtype.type(wide)
        fits = all(test(narrow.item()) == test(wide) for test in (cmath.isinf, cmath.isnan))
    else:
        whole = int(number) if float(number).is_integer() else operator.index(number)
        narrow = dtype.type(whole)
        fits = int(narrow) == whole
    if not fits:
        raise OverflowError
    return narrow

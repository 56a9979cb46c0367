"""From a distribution's parameters to its kernel's scalars."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from autotune import FLOATS, numpy_dtype

Scalars = dict[str, np.generic]


def real(name: str, value: Any) -> float:
    """The argument `name` as a finite float."""
    try:
        finite = math.isfinite(value)
    except TypeError:
        raise TypeError(f"{name} must be a real number, not {value!r}") from None
    except OverflowError:
        finite = False
    if not finite:
        raise ValueError(f"{name} must be finite, not {value}")
    return float(value)


@lru_cache
def uniform(low: float, high: float, dtype: str) -> Scalars:
    """`least` and `greatest` are the first and last values of `dtype` in `[low, high)`."""
    if high < low:
        raise ValueError(f"high must not be below low, but {high} < {low}")
    wide = _working_type(dtype, low=low, high=high)
    if high - low > float(np.finfo(wide).max):
        raise ValueError(f"high - low must be finite in {np.dtype(wide)}, not {high - low}")
    least, greatest = (numpy_dtype(dtype).type(bound) for bound in (low, high))
    if low < high:
        if float(least) < low:
            least = np.nextafter(least, type(least)(math.inf))
        if float(greatest) >= high:
            greatest = np.nextafter(greatest, type(greatest)(-math.inf))
        if greatest < least:
            raise ValueError(f"no {dtype} value is at least low ({low}) and below high ({high})")
    scalars = {"low": low, "span": high - low, "least": least, "greatest": greatest}
    return {name: wide(value) for name, value in scalars.items()}


@lru_cache
def normal(loc: float, scale: float, dtype: str) -> Scalars:
    if scale < 0:
        raise ValueError(f"scale must not be negative, but is {scale}")
    wide = _working_type(dtype, loc=loc, scale=scale)
    return {"loc": wide(loc), "scale": wide(scale)}


@lru_cache
def bernoulli(p: float) -> Scalars:
    if not 0 <= p <= 1:
        raise ValueError(f"p must be from 0 to 1, not {p}")
    return {"threshold": np.uint64(round(p * 2**32))}


def _working_type(dtype: str, **parameters: float) -> Any:
    """The type that values of `dtype` are worked out in, once `parameters` are seen to fit."""
    if dtype not in FLOATS:
        raise TypeError(f"dtype must be one of {', '.join(FLOATS)}, not {dtype}")
    largest = float(np.nextafter(*np.array([np.inf, 0], numpy_dtype(dtype))))
    for name, value in parameters.items():
        if abs(value) > largest:
            raise ValueError(f"{name} must be within ±{largest:g} for {dtype}, not {value}")
    return np.float64 if dtype == "float64" else np.float32

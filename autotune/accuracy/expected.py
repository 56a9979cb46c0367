"""An output's true values, and the bound on each element's error."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from autotune.accuracy.scales import HostArray, typical_sizes
from autotune.contract import DTYPES, Tensor, Tolerance, UsageError, numpy_dtype

Arrays = Mapping[str, HostArray]

__all__ = ["Arrays", "Expected", "HostArray", "blind_spot", "conformed", "parts"]

_SHARE_OF_CHANGE = 0.01
_UPDATE_ULPS = 2


@dataclass(frozen=True)
class Expected:
    """An element passes within `relative * |value| + absolute`."""

    values: HostArray
    relative: float = 0.0
    absolute: float | HostArray = 0.0
    """One bound for all, or one for each of the `parts` of the values."""
    l2: float | None = None
    floor: float = 0.0
    """The share of the size of a sum's terms that may be lost, should they cancel."""

    @classmethod
    def of(
        cls, name: str, truth: Any, tensor: Tensor, tolerance: Tolerance, before: HostArray | None
    ) -> Self:
        """`before` is what the array held, if the output is an update."""
        label, facts = f"the expected {name}", DTYPES[tensor.dtype]
        relative, floor, absolute = bounds_of(tensor.dtype, tolerance)
        truth = np.asarray(truth)
        _require_room(label, truth, tensor.dtype, exactly=not absolute)
        if not facts.is_float or relative == floor == absolute == 0:
            return cls(conformed(label, truth, tensor, tensor.dtype), absolute=absolute)
        values = conformed(label, truth, tensor, truth_dtype(tensor.dtype, tolerance))
        limits, flat = limits_of(tensor.dtype), parts(values)
        absolute += float(limits.smallest_subnormal)
        bound = absolute + floor * typical_sizes(flat) if floor else absolute
        if before is not None:
            # A small step hides in the tolerance of a large value, so it must be right itself.
            share = max(_SHARE_OF_CHANGE, relative, floor)
            with np.errstate(all="ignore"):
                change = np.abs(flat - parts(before).astype(flat.dtype))
                rounding = _UPDATE_ULPS * float(limits.eps) * np.abs(flat)
                by_change = absolute + rounding + share * np.maximum(change, typical_sizes(change))
                relative, bound = 0.0, np.fmin(relative * np.abs(flat) + bound, by_change)
        if isinstance(bound, np.ndarray):
            bound = bound.astype(flat.dtype)
        return cls(values, relative, bound, tolerance.l2, floor)

    @property
    def resembles_poison(self) -> bool:
        """Whether some element would pass if it were left with all its bits set."""
        if DTYPES[self.values.dtype.name].is_float:
            return bool(np.isnan(self.values).any())
        all_ones = np.invert(np.zeros((), self.values.dtype))
        return bool(self.absolute or (self.values == all_ones).any())

    def excess(self, actual: HostArray) -> HostArray:
        """Each part's error over its bound, so that one above 1 is wrong, as in `compare.cu`."""
        got, wanted = parts(actual), parts(self.values)
        if not DTYPES[wanted.dtype.name].is_float:
            distance = np.maximum(got, wanted).astype("u8") - np.minimum(got, wanted).astype("u8")
            return np.where(distance > self.absolute, math.inf, 0)
        with np.errstate(all="ignore"):
            got, wanted = (x.astype(np.promote_types(x.dtype, "f4")) for x in (got, wanted))
            excess = np.abs(got - wanted) / (self.relative * np.abs(wanted) + self.absolute)
            is_same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
            return np.where(is_same, 0, np.where(np.isnan(excess), math.inf, excess))

    def wrong_elements(self, actual: HostArray) -> HostArray:
        """A mask of the values' shape. A complex element is wrong if either part is."""
        return np.asarray((self.excess(actual) > 1).reshape(*self.values.shape, -1).any(axis=-1))

    def accepts(self, actual: HostArray) -> bool:
        return not (self.excess(actual) > 1).any()


def truth_dtype(dtype: str, tolerance: Tolerance) -> str:
    """What holds an output's true values. A narrow float would add a rounding to any bound."""
    is_narrow = DTYPES[dtype].is_float and numpy_dtype(dtype).itemsize <= 2
    return "float32" if is_narrow and any(bounds_of(dtype, tolerance)) else dtype


def bounds_of(dtype: str, tolerance: Tolerance) -> tuple[float, float, float]:
    """The relative bound, the floor and the absolute bound, with the dtype's defaults."""
    relative, floor = DTYPES[dtype].bounds or (0, 0)
    floor = floor if tolerance.absolute is None else 0
    return (
        relative if tolerance.relative is None else tolerance.relative,
        floor if tolerance.floor is None else tolerance.floor,
        float(tolerance.absolute or 0),
    )


def blind_spot(
    inputs: Arrays, truth: Mapping[str, HostArray | Expected], written: Collection[str] = ()
) -> str | None:
    """Why a wrong kernel would pass on this data, if it would. Some `written` may lack a truth."""
    idle, is_zero = [], bool(truth)
    for name, each in truth.items():
        values = each.values if isinstance(each, Expected) else each
        is_zero = is_zero and bool(values.size) and not values.any()
        if values.size and not np.isfinite(values).any():
            return f"the expected {name} has no finite value, so a wrong kernel would match it too"
        if name in inputs and values.size:
            expected = each if isinstance(each, Expected) else Expected(values)
            idle += [name] * expected.accepts(inputs[name])
    if truth and len(idle) == len(truth):
        return f"{idle[0]} hardly changes, so a kernel that does nothing would pass too"
    read = {name: x for name, x in inputs.items() if x.size and name not in (*truth, *written)}
    zeros = [name for name, x in read.items() if not x.any()]
    # Zeros among other data are ordinary, as in a mask or a bias, and so is a seed of zero.
    data = [name for name, x in read.items() if x.dtype.kind not in "biu"]
    if zeros and (is_zero or (data and set(data) <= set(zeros))):
        return f"{zeros[0]} is all zeros, so a kernel that misreads it would pass too"
    return None


def conformed(label: str, values: Any, tensor: Tensor, dtype: str) -> HostArray:
    if np.shape(values) != tensor.shape:
        raise UsageError(f"{label} has shape {np.shape(values)}, not {tensor.shape}")
    return np.asarray(values, numpy_dtype(dtype), order="C")


def parts(values: HostArray) -> HostArray:
    """A flat view, in which a complex number is two elements."""
    return values.reshape(-1).view(values.real.dtype)


def _require_room(label: str, truth: HostArray, dtype: str, *, exactly: bool) -> None:
    """A cast would wrap or round such values, and a kernel that does the same would pass."""
    facts, kind = DTYPES[dtype], numpy_dtype(dtype)
    if truth.dtype == kind or not truth.size:
        return
    if truth.dtype.kind == "c" and not facts.part:
        raise UsageError(f"{label} is complex, but the output is {dtype}")
    with np.errstate(all="ignore"):
        if facts.is_float:
            held = truth.astype(kind)
            lost = np.isfinite(truth) & ~np.isfinite(held) if held.any() else truth != 0
        else:
            low, high = (0, 1) if dtype == "bool" else (np.iinfo(kind).min, np.iinfo(kind).max)
            truth = truth.astype("u1") if truth.dtype == bool else truth
            lost = ~((truth >= low) & (truth < high + 1))
            if exactly and not lost.any():
                lost = truth.astype(kind) != truth
    if lost.any():
        raise UsageError(f"{label} has the value {truth[lost].flat[0]}, which {dtype} cannot hold")


def limits_of(dtype: str) -> Any:
    kind = numpy_dtype(dtype)
    if np.issubdtype(kind, np.inexact):
        return np.finfo(kind)
    import ml_dtypes

    return ml_dtypes.finfo(kind)

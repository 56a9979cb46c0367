"""Tells a wrong result from a sum that cancels, whose rounding errors dwarf its value.

The results alone cannot show how large a sum's terms were. Jittering the inputs does: the result
then moves by the size of the terms, times the jitter.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping

import numpy as np

from autotune.accuracy.expected import Arrays, Expected, HostArray, parts
from autotune.contract import DTYPES, Tensor, Tolerance

Run = Callable[[Arrays], Arrays]
"""Runs a candidate on copies of these inputs, and returns its outputs."""

_JITTER = 2**-6  # This standard deviation is a few steps even of a bfloat16.
_MOST_FLOOR = _JITTER / 2  # With more, a race's own noise would excuse it.
_PROBES = 8
_HOPELESS = 1000.0  # By chance, two probes seldom differ this much less than usual.


def disagreement(
    run: Run, inputs: Arrays, truth: Arrays, tolerance: Tolerance | None = None
) -> str | None:
    """What is wrong with the outputs of `run`, in words, or None if they match `truth`."""
    actual, tolerance = run(inputs), tolerance or Tolerance()
    expected = {
        name: Expected.of(name, x, Tensor(x.shape, x.dtype.name), tolerance, inputs.get(name))
        for name, x in truth.items()
    }
    if allowing_for_cancellation(run, inputs, expected, actual) is not None:
        return None
    name = next(name for name in expected if not expected[name].accepts(actual[name]))
    wrong = expected[name].wrong_elements(actual[name])
    index = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
    return (
        f"{name}{list(index)} is {actual[name][index]!s}, and should be {truth[name][index]!s} "
        f"({wrong.sum():,} of {wrong.size:,} elements are wrong)"
    )


def allowing_for_cancellation(
    run: Run, inputs: Arrays, expected: Mapping[str, Expected], actual: Arrays
) -> dict[str, Expected] | None:
    """Wider bounds for the outputs that need them, or None if cancellation does not excuse them."""
    worst = {name: each.excess(actual[name]).max(initial=0) for name, each in expected.items()}
    doubted = {name: expected[name] for name in expected if worst[name] > 1}
    if not doubted:
        return {}
    if not all(each.floor and worst[name] < math.inf for name, each in doubted.items()):
        return None
    rng = np.random.default_rng(0)
    squares: dict[str, HostArray | float] = dict.fromkeys(doubted, 0.0)
    previous = _probe(run, inputs, doubted, rng)
    for count in range(1, _PROBES):
        probe = _probe(run, inputs, doubted, rng)
        widened = {}
        for name, each in doubted.items():
            with np.errstate(all="ignore"):
                squares[name] = squares[name] + np.square(probe[name] - previous[name])
                terms = np.sqrt(squares[name] / (2 * count)) / _JITTER
                lost = (min(each.floor, _MOST_FLOOR) * terms).astype(each.values.real.dtype)
            absolute = np.maximum(each.absolute, np.nan_to_num(lost, nan=0, posinf=0))
            widened[name] = dataclasses.replace(each, absolute=absolute)
        previous, excesses = probe, [each.excess(actual[name]) for name, each in widened.items()]
        if not (wrong := np.concatenate([x[x > 1] for x in excesses])).size:
            return widened
        if count > 1 and np.median(wrong) > _HOPELESS:
            break
    return None


def _probe(
    run: Run, inputs: Arrays, names: Mapping[str, object], rng: np.random.Generator
) -> dict[str, HostArray]:
    """The outputs for jittered inputs. Of an update, only the change counts."""
    jittered = {name: _jittered(array, rng) for name, array in inputs.items()}
    outputs = run(jittered)
    with np.errstate(all="ignore"):
        return {
            name: parts(outputs[name]).astype("f8")
            - (parts(jittered[name]).astype("f8") if name in inputs else 0)
            for name in names
        }


def _jittered(array: HostArray, rng: np.random.Generator) -> HostArray:
    """Whole numbers may be indices or flags, so they stay. Other values keep their range."""
    if not DTYPES[array.dtype.name].is_float:
        return array
    own = parts(array)
    with np.errstate(all="ignore"):
        flat = own.astype(np.promote_types(own.dtype, "f4"))
        finite = flat[np.isfinite(flat)]
        if (finite == np.rint(finite)).all():
            return array
        factors = 1 + (rng.random(flat.size, np.float32) - 0.5) * (_JITTER * math.sqrt(12))
        moved = np.clip(flat * factors, finite.min(), finite.max())
    kept = np.where(np.isfinite(flat), moved, flat)
    return kept.astype(own.dtype).view(array.dtype).reshape(array.shape)

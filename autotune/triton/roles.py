"""Finds out, in the worker, which buffers a kernel writes, since Triton's users do not say."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from autotune.accuracy import Expected, HostArray
from autotune.contract import Plan, Tensor, Tolerance
from autotune.measure.candidate import Runner
from autotune.measure.checker import Checker, holds

_POISONS = (0xFF, 0x5A)  # A maximum ignores NaN, and a minimum a huge value.
_NO_WORKSPACE = Plan([])


@dataclass
class Roles:
    truth: dict[str, HostArray]
    """What each written buffer ends up holding."""
    outputs: set[str]
    """Those that are written in full, and not read."""
    partial: set[str]
    """Those that are written in part, and not read. Their truth has poison for the rest."""


def changed(checker: Checker, runner: Runner) -> set[str]:
    checker.launch_without(runner, _NO_WORKSPACE, (), _POISONS[0])
    return {name for name in checker.inputs if checker.has_changed(name)}


def roles(written: set[str], probed: Collection[str], checker: Checker, runner: Runner) -> Roles:
    """Each `probed` buffer is poisoned in turn, for it may have held its answer already."""
    checker.launch_without(runner, _NO_WORKSPACE, (), _POISONS[0])
    found = Roles({name: checker.download(name) for name in written}, set(), set())
    partial_truths: dict[str, HostArray] = {}
    for name in probed:
        before = checker.host_inputs[name]
        for poison in _POISONS:
            checker.launch_without(runner, _NO_WORKSPACE, [name], poison)
            left = holds(values := checker.download(name), poison)
            if left.all():
                break
            after = found.truth.setdefault(name, before)
            is_same = _agree(values, after)
            if left.any():
                is_same |= left & _same(before, after)
            others = found.truth.keys() - {name}
            if not is_same.all() or not all(
                _agree(checker.download(other), found.truth[other]).all() for other in others
            ):
                break
            partial_truths.setdefault(name, values)
        else:
            (found.partial if left.any() else found.outputs).add(name)
    found.truth |= {name: partial_truths[name] for name in found.partial}
    return found


def _agree(values: HostArray, truth: HostArray) -> HostArray:
    """Which elements differ by no more than rounding, since atomics may sum in any order."""
    if (is_same := _same(values, truth)).all():
        return is_same
    tensor = Tensor(truth.shape, truth.dtype.name)
    expected = Expected.of("output", truth, tensor, Tolerance(), None)
    return is_same | ~expected.wrong_elements(values).reshape(-1)


def _same(one: HostArray, other: HostArray) -> HostArray:
    """Which elements have the same bits, in flat order."""
    bits = f"u{one.itemsize}"
    return np.asarray(one.reshape(-1).view(bits) == other.reshape(-1).view(bits))

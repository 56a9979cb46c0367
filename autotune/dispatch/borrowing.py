"""Whether an untuned problem takes the config of a neighbour, or its plugin's default."""

import math
from typing import Any

from autotune.contract import Config, Device, Op
from autotune.contract.strides import without_layout
from autotune.store import Entry, problem_fields
from autotune.store.nearest import size_gap

_MARGIN = 1.03  # A neighbour's config was measured, so it gets the benefit of a small doubt.
_NEAR = math.log2(1.2)  # Further off, a config loses to a default more often than it wins.


def should_borrow(op: Op[Any], problem: Any, device: Device, entry: Entry, config: Config) -> bool:
    """The estimates decide where there are any, and otherwise how near the entry's sizes are."""
    if not (gap := size_gap(without_layout(problem, problem_fields(problem)), entry)):
        return True
    if op.borrows:
        return op.borrows(problem, device, op.plan(problem, device, config))
    if not (op.default or any(algorithm.estimate for algorithm in op.algorithms.values())):
        return True  # The first config of a space is no rival.

    def expected(config: Config) -> float:
        estimate = op.algorithms[config.algorithm].estimate
        return estimate(problem, device, op.plan(problem, device, config)) if estimate else math.inf

    theirs, ours = expected(config), expected(op.default_config(problem, device))
    return theirs <= _MARGIN * ours if min(theirs, ours) < math.inf else gap <= _NEAR

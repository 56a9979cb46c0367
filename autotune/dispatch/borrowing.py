"""Whether an untuned problem takes a config that was tuned at other sizes."""

import math
from typing import Any

from autotune.contract import Config, Device, Op

_MARGIN = 1.03  # A neighbour's config was measured, so it gets the benefit of a small doubt.


def should_borrow(op: Op[Any], problem: object, device: Device, config: Config) -> bool:
    """It does unless the default is expected to be faster."""
    if op.borrows:
        return op.borrows(problem, device, op.plan(problem, device, config))
    if not any(algorithm.estimate for algorithm in op.algorithms.values()):
        return True

    def expected(config: Config) -> float:
        estimate = op.algorithms[config.algorithm].estimate
        return estimate(problem, device, op.plan(problem, device, config)) if estimate else math.inf

    return expected(config) <= _MARGIN * expected(op.default_config(problem, device))

"""What became of one candidate."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from autotune.backends.resources import Resources
from autotune.contract import Config

CLEARLY_SLOWER = 1.1
"""A candidate that takes this many times as long as the best needs no exact time."""


@dataclass(frozen=True)
class Timing:
    """The median time of a call, and half the interquartile range of the samples."""

    time_us: float
    spread_us: float
    energy_uj: float | None = None
    """The microjoules of a call, for a finalist of a run that chooses by them."""

    @classmethod
    def of(cls, samples: Sequence[float]) -> Self:
        if len(samples) == 1:
            return cls(samples[0], 0.0)
        low, median, high = statistics.quantiles(samples, method="inclusive")
        return cls(median, (high - low) / 2)


class Outcome(StrEnum):
    PASSED = "passed"
    WRONG = "wrong"
    NOT_PLANNED = "plan raised"
    NOT_COMPILED = "did not compile"
    CRASHED = "crashed"
    TIMED_OUT = "timed out"


@dataclass(frozen=True)
class Trial:
    config: Config
    outcome: Outcome
    timing: Timing | None = None
    """Only a candidate that passed is timed."""
    error: float = 0.0
    reason: str = ""
    source: str = ""
    """The fingerprint of the plan that was tried."""
    resources: Resources | None = None
    """What its kernel takes of a GPU, if it was compiled for one."""

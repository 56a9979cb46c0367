"""What became of one candidate."""

from dataclasses import dataclass
from enum import StrEnum

from autotune.contract import Config
from autotune.tuning.timing import Timing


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

"""What became of one candidate."""

import traceback
from dataclasses import dataclass
from enum import StrEnum

from autotune.contract import AutotuneError, Config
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


def describe(error: Exception) -> str:
    """An error of a plugin's, with the line that raised it."""
    if isinstance(error, AutotuneError):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({frame.filename}:{frame.lineno})"

"""The options of a tuning run."""

import math
import numbers
import os
from dataclasses import dataclass

from autotune.contract import Device, UsageError, per_axis
from autotune.search import Metric, Sampler

GPU_TRIALS = 64
MOST_GPU_TRIALS = 88  # A batch of the search ends here.
CPU_TRIALS = 4
GRACE_SECONDS = 20.0
"""How long past the run's time a problem in hand may take to time and recheck its finalists."""
ENERGY_GRACE_SECONDS = 60.0


def busy_jobs() -> int:
    """Enough jobs to keep this machine's cores and one GPU busy."""
    return min(max(len(os.sched_getaffinity(0)) // 2, 1), 8)


@dataclass(frozen=True)
class Settings:
    trials: int | None = None
    """Distinct candidates for each problem, counting those that its study already holds.

    With 0, only the default and the problem's stored winners are checked and timed.
    """
    seed: int = 0
    force: bool = False
    timeout: float = 60.0
    """Seconds allowed for one compile, and for one candidate's check and timing."""
    sampler: Sampler = Sampler.MODEL
    time: float | None = None
    """Seconds for the whole run, which the problems share."""
    jobs: int = 1
    """How many problems are tuned at once, each in a process of its own."""
    peaks: bool = True
    """Whether to measure the device's peaks if none are stored. Only reports need them."""
    metric: Metric = Metric.TIME
    warm: bool = False
    """Whether to time on one copy of the operands, as a loop over the same arrays sees them."""
    vote: bool = False
    """Whether the baseline is only presumed right, so that the other configs can outvote it."""
    needs_majority: bool = False
    """Whether nothing may win unless most configs agree, since no user chose the baseline."""

    def budget(self, device: Device, candidates: int) -> int:
        """How many of a problem's candidates to try."""
        if self.trials is not None:
            return self.trials
        if self.sampler == Sampler.GRID:
            return candidates
        if not device.is_gpu:
            return CPU_TRIALS
        return min(max(round(4 * math.sqrt(candidates)), GPU_TRIALS), MOST_GPU_TRIALS)

    @property
    def conditions(self) -> dict[str, str]:
        """What a time depends on besides the tools' versions, beside which it is stored."""
        return {"l2": "warm"} if self.warm else {}

    @property
    def grace_seconds(self) -> float:
        return ENERGY_GRACE_SECONDS if self.metric is Metric.ENERGY else GRACE_SECONDS

    @property
    def sets_budget(self) -> bool:
        """Whether the user has asked for trials, which a current problem may not have had yet."""
        return bool(self.trials or self.time) or self.sampler == Sampler.GRID


def checked_settings(
    trials: int | None,
    time: float | None,
    seed: int,
    force: bool,
    objective: str = "time",
    l2: str = "cold",
) -> Settings:
    """The settings for arguments that a Python caller gave."""
    if trials is not None:
        (trials,) = per_axis("trials", trials, 1)
    if time is not None:
        if not (isinstance(time, numbers.Real) and float(time) > 0):
            raise UsageError(f"time must be a number of seconds above zero, not {time!r}")
        time = float(time)
    (seed,) = per_axis("seed", seed, 1, least=0)
    if objective not in [*Metric]:
        raise UsageError(f"objective must be 'time' or 'energy', not {objective!r}")
    if l2 not in ("cold", "warm"):
        raise UsageError(f"l2 must be 'cold' or 'warm', not {l2!r}")
    metric, warm = Metric(objective), l2 == "warm"
    return Settings(trials=trials, time=time, seed=seed, force=force, metric=metric, warm=warm)

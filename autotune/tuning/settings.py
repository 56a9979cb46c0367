"""The options of a tuning run."""

import sys
from dataclasses import dataclass
from enum import StrEnum

from autotune.contract import Device

GPU_TRIALS = 64
CPU_TRIALS = 4


class Sampler(StrEnum):
    MODEL = "model"
    TPE = "tpe"
    RANDOM = "random"
    GRID = "grid"


@dataclass(frozen=True)
class Settings:
    trials: int | None = None
    """Distinct candidates for each problem, counting those that its study already holds."""
    seed: int = 0
    force: bool = False
    timeout: float = 60.0
    """Seconds allowed for one compile, and for one candidate's check and timing."""
    sampler: Sampler = Sampler.MODEL
    time: float | None = None
    """Seconds for the whole run, which the problems share."""

    def trials_on(self, device: Device) -> int:
        if self.trials is None and self.sampler == Sampler.GRID:
            return sys.maxsize
        return self.trials or (GPU_TRIALS if device.is_gpu else CPU_TRIALS)

    @property
    def sets_budget(self) -> bool:
        """Whether a problem that is tuned and current may be owed more trials."""
        return bool(self.trials or self.time) or self.sampler == Sampler.GRID

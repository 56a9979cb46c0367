"""The options of a tuning run."""

from dataclasses import dataclass

from autotune.contract import Device

GPU_TRIALS = 64
CPU_TRIALS = 4


@dataclass(frozen=True)
class Settings:
    trials: int | None = None
    """Distinct candidates for each problem; by default, fewer on the CPU than on a GPU."""
    seed: int = 0
    force: bool = False
    timeout: float = 60.0
    """Seconds allowed for one compile, and for one candidate's check and timing."""

    def trials_on(self, device: Device) -> int:
        return self.trials or (GPU_TRIALS if device.is_gpu else CPU_TRIALS)

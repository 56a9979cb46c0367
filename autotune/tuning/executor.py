"""Where the scheduler's tasks run. `autotune.cluster` has the executors."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Protocol

from autotune.catalogue import Case
from autotune.contract import AutotuneError, Device
from autotune.store import Peaks
from autotune.tuning.task import Task, TaskResult


class HostLost(AutotuneError):
    """A machine stopped answering."""


@dataclass(frozen=True)
class DeviceSlot:
    """A place to tune one problem at a time: a device of some host, or one job's share of it."""

    host: str
    device: str
    """`cpu` or `cuda:N`, as its host names it."""
    model: Device
    exclusive_key: str
    """Slots with the same key are used one at a time, as when two workers see the same GPU."""
    label: str = field(compare=False)


class Executor(Protocol):
    is_local: bool
    """Whether its slots are on this machine, so that none can join later."""
    patience: float
    """How many seconds to wait for a slot to join, when there is none to work on."""

    def slots(self) -> list[DeviceSlot]:
        """The slots that are there now, busy or not."""

    def joining(self) -> list[Future[Any]]:
        """The work in progress that may add slots."""

    def measure_peaks(self, slot: DeviceSlot) -> Future[Peaks]: ...

    def tune(
        self, slot: DeviceSlot, case: Case, task: Task, upcoming: Sequence[Case]
    ) -> Future[TaskResult]:
        """Start a task. The `upcoming` cases are a hint, for computing references ahead."""

    def close(self) -> None:
        """Stop whatever is still running."""

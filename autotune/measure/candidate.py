"""A candidate is something that can be built, bound and fingerprinted.

Most are plans, whose kernels we compile and launch. A `Routine` does its own launching.
"""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from autotune.backends.binaries import Binary
from autotune.backends.program import Program
from autotune.backends.protocol import Backend, Stream
from autotune.backends.resources import Resources, plan_resources
from autotune.contract import AutotuneError, Device, DeviceError, Launch, Plan, Signature


class Raised(AutotuneError):
    """A routine raised an exception, and left the device in working order."""


class Runner(Protocol):
    def launch(self, values: Mapping[str, Any], stream: Stream) -> None:
        """Run on an address for each tensor and workspace, and a value for each scalar."""


class Built(Protocol):
    """A candidate as it travels to the device worker."""

    @property
    def plan(self) -> Plan:
        """What names its workspace."""

    @property
    def identity(self) -> Hashable:
        """Equal for two candidates only if they run the same instructions in the same way."""

    def resources(self, device: Device) -> Resources | None:
        """What it takes of a GPU, if that is known."""

    def bind(self, backend: Backend, signature: Signature, *, timed: bool = False) -> Runner:
        """A `timed` runner leaves out whatever only the check needs."""


@dataclass(frozen=True)
class CompiledPlan:
    plan: Plan
    binaries: Sequence[Binary]

    @property
    def identity(self) -> Hashable:
        settings = [field.name for field in dataclasses.fields(Launch) if field.name != "kernel"]
        launches = [[getattr(launch, name) for name in settings] for launch in self.plan.launches]
        return *self.binaries, repr((launches, self.plan.workspace, self.plan.zeroed))

    def resources(self, device: Device) -> Resources | None:
        return plan_resources(device, self.plan, self.binaries)

    def bind(self, backend: Backend, signature: Signature, *, timed: bool = False) -> Runner:
        # A failed allocation is the machine's trouble, unless no such machine could meet it.
        nbytes = sum(tensor.nbytes for tensor in self.plan.workspace.values())
        if nbytes > backend.total_bytes():
            raise DeviceError(f"out of memory: its workspace of {nbytes:,} bytes cannot fit")
        return Program(backend, self.plan, signature, self.binaries)

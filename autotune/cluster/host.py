"""A cluster host's side. Each request gets a new process, and so sees today's plugins."""

import contextlib
import dataclasses
import math
import tempfile
import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import autotune
from autotune.backends import choose_backend, open_backend
from autotune.catalogue import Case
from autotune.cluster.local import InProcessExecutor, local_backends
from autotune.contract import AutotuneError, Device
from autotune.registry import load_registry
from autotune.runtime.worker import Worker
from autotune.store import Peaks
from autotune.tuning.settings import Settings
from autotune.tuning.task import CaseRef, Task, TaskResult

# A GPU that hangs on being opened must not hold up the run. Tuning's steps have their own limits.
_TIMEOUTS = {"describe": 300.0}

_lock = threading.Lock()
_running: dict[Worker, str] = {}
_cancelled: set[str] = set()


@dataclass(frozen=True)
class WorkerInfo:
    version: str
    missing: list[str]
    """The ops that no plugin there has."""
    devices: list[tuple[str, str, Device]]
    """The name, the serial and the model of each device."""
    digests: dict[Device, dict[str, str]]


class Requests:
    """The requests that a host answers. Its own cache folder gets only compiled kernels."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._ops = load_registry().ops

    def describe(self, device: str, probes: Sequence[CaseRef], timeout: float) -> WorkerInfo:
        every = device.strip().lower() in ("all", "auto")
        backends = local_backends() if every else [choose_backend(device)[0]]
        cases = [probe.resolve(self._ops) for probe in probes if probe.op in self._ops]
        models = {backend.device for backend in backends}
        return WorkerInfo(
            version=autotune.__version__,
            missing=[probe.op for probe in probes if probe.op not in self._ops],
            devices=[(backend.name, backend.serial, backend.device) for backend in backends],
            digests={model: source_digests(cases, model, timeout) for model in models},
        )

    def measure_peaks(self, device: str) -> Peaks:
        executor = InProcessExecutor(open_backend(device), Settings())
        return executor.measure_peaks(*executor.slots()).result()

    def tune(
        self, device: str, case: CaseRef, task: Task, journal: bytes
    ) -> tuple[TaskResult, bytes, list[str]]:
        """The result, the journal with the new trials, and the warnings."""
        task = dataclasses.replace(task, journal=self._scratch / task.journal.name)
        task.journal.write_bytes(journal)
        executor = InProcessExecutor(open_backend(device), task.settings)
        with warnings.catch_warnings(record=True) as caught:
            result = executor.tune(executor.slots()[0], case.resolve(self._ops), task, ()).result()
        return result, task.journal.read_bytes(), [str(warning.message) for warning in caught]


def source_digests(cases: Sequence[Case], model: Device, timeout: float) -> dict[str, str]:
    """For each case's op, a hash of its tolerance, and every candidate's code and launches."""
    from autotune.tuning.candidates import Candidates  # Optuna is slow to import.

    digests = dict.fromkeys((case.op.name for case in cases), "cannot be planned")
    for case in cases:
        with contextlib.suppress(AutotuneError):
            digests[case.op.name] = Candidates(case, model, timeout).digest()
    return digests


def answer(run: str, request: str, *args: object) -> Any:
    """Call a method of `Requests` in a new process. `run` names the caller, for `cancel`."""
    with (
        tempfile.TemporaryDirectory(prefix="autotune-", ignore_cleanup_errors=True) as scratch,
        Worker(Requests, Path(scratch)) as worker,
    ):
        with _lock:
            _running[worker] = run
            if run in _cancelled:
                worker.cancel()
        try:
            return worker.call(request, *args, timeout=_TIMEOUTS.get(request, math.inf))
        finally:
            with _lock:
                del _running[worker]


def cancel(run: str) -> None:
    with _lock:
        _cancelled.add(run)
        for worker, owner in _running.items():
            if owner == run:
                worker.cancel()

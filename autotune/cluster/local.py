"""The executors for this machine's devices."""

import contextlib
import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from autotune.backends import open_backend
from autotune.backends.protocol import Backend
from autotune.catalogue import Case
from autotune.contract import DeviceError, UsageError
from autotune.measure.evaluator import Evaluator
from autotune.registry import load_registry
from autotune.runtime.worker import Worker
from autotune.store import Peaks
from autotune.tuning.executor import DeviceSlot, Executor
from autotune.tuning.scheduler import Scheduler
from autotune.tuning.settings import Settings
from autotune.tuning.task import CaseRef, Task, TaskResult, TuneResult
from autotune.tuning.tuner import OnTrial, Tuner


def means_all(device: str) -> bool:
    return device.strip().lower() == "all"


def local_backends() -> list[Backend]:
    """Every visible GPU, or the CPU if there is none."""
    gpus = []
    with contextlib.suppress(DeviceError):
        for ordinal in itertools.count():
            gpus.append(open_backend(f"cuda:{ordinal}"))
    return gpus or [open_backend("cpu")]


def local_executor(
    backends: Sequence[Backend], settings: Settings, on_trial: OnTrial | None = None
) -> Executor:
    """One job on one device runs in this process, and only then does `on_trial` hear anything."""
    if len(backends) > 1 and settings.jobs > 1:
        raise UsageError("--jobs is for one device; several devices take one problem each")
    if len(backends) * settings.jobs > 1:
        return ProcessExecutor(backends, settings)
    return InProcessExecutor(backends[0], settings, on_trial)


def tune_cases(backend: Backend, cases: Sequence[Case], settings: Settings) -> Iterator[TuneResult]:
    """Tune the cases that need it on one device, and yield each once it is stored."""
    for _, result in Scheduler(local_executor([backend], settings), cases, settings).run():
        yield result


class _LocalExecutor:
    is_local = True
    patience = 0.0

    def __init__(self, backends: Sequence[Backend], jobs: int) -> None:
        self._jobs = jobs
        self._backends = {
            DeviceSlot(
                "", backend.name, backend.device, f"{backend.name} {job}", backend.name
            ): backend
            for backend in backends
            for job in range(jobs)
        }
        self._used: set[str] = set()
        self._contended: set[str] = set()

    def slots(self) -> list[DeviceSlot]:
        return list(self._backends)

    def joining(self) -> list[Future[Any]]:
        return []

    def _warn_of_contention(self, slot: DeviceSlot) -> None:
        """Warn once if processes other than our own device workers hold the slot's GPU."""
        ours = self._jobs if slot.device in self._used else 0
        self._used.add(slot.device)
        if slot.device in self._contended:
            return
        if (others := self._backends[slot].other_processes() - ours) > 0:
            self._contended.add(slot.device)
            who = "another process is" if others == 1 else f"{others} other processes are"
            warnings.warn(f"{who} using {slot.device}, which may skew the timings", stacklevel=1)


class InProcessExecutor(_LocalExecutor):
    """Runs each task at once, so it can tune an op that no plugin declares."""

    def __init__(
        self,
        backend: Backend,
        settings: Settings,
        on_trial: OnTrial | None = None,
        evaluator: Evaluator | None = None,
    ) -> None:
        super().__init__([backend], jobs=1)
        self._tuner = Tuner(backend, settings, on_trial=on_trial, evaluator=evaluator)
        if evaluator:  # Its processes hold the GPU already, and NVML cannot tell them from others.
            self._contended.add(backend.name)

    def measure_peaks(self, slot: DeviceSlot) -> Future[Peaks]:
        return self._run(slot, self._tuner.evaluator.measure_peaks)

    def tune(
        self, slot: DeviceSlot, case: Case, task: Task, upcoming: Sequence[Case]
    ) -> Future[TaskResult]:
        future = self._run(slot, lambda: self._tuner.tune(case, task, upcoming))
        self._warn_of_contention(slot)
        return future

    def close(self) -> None:
        self._tuner.__exit__()

    def _run(self, slot: DeviceSlot, call: Callable[[], object]) -> Future[Any]:
        future: Future[Any] = Future()
        if not self._used:
            self._warn_of_contention(slot)
        future.set_result(call())
        return future


class ProcessExecutor(_LocalExecutor):
    """Gives each slot a process. Jobs that share a GPU compile while one of them holds its lock."""

    def __init__(self, backends: Sequence[Backend], settings: Settings) -> None:
        super().__init__(backends, settings.jobs)
        slots = self.slots()
        self._workers = {s: Worker(TunerProcess, s.device, settings, len(slots)) for s in slots}
        self._threads = ThreadPoolExecutor(len(slots))

    def measure_peaks(self, slot: DeviceSlot) -> Future[Peaks]:
        return self._submit(slot, "measure_peaks")

    def tune(
        self, slot: DeviceSlot, case: Case, task: Task, upcoming: Sequence[Case]
    ) -> Future[TaskResult]:
        return self._submit(slot, "tune", CaseRef.of(case), task)

    def close(self) -> None:
        for worker in self._workers.values():
            worker.cancel()
        self._threads.shutdown()
        for worker in self._workers.values():
            worker.stop()

    def _submit(self, slot: DeviceSlot, method: str, *args: object) -> Future[Any]:
        def call() -> Any:
            result, notices = self._workers[slot].call(method, *args, timeout=math.inf)
            for notice in notices:
                warnings.warn(notice, stacklevel=1)
            return result

        self._warn_of_contention(slot)
        return self._threads.submit(call)


class TunerProcess:
    """A tuner in a child process. Each method returns its result and the warnings that it gave."""

    def __init__(self, device: str, settings: Settings, jobs: int = 1) -> None:
        self._ops = load_registry().ops
        self._tuner = Tuner(open_backend(device), settings, jobs)

    def measure_peaks(self) -> tuple[Peaks, list[str]]:
        return self._tuner.evaluator.measure_peaks(), []

    def tune(self, case: CaseRef, task: Task) -> tuple[TaskResult, list[str]]:
        with warnings.catch_warnings(record=True) as caught:
            result = self._tuner.tune(case.resolve(self._ops), task)
        return result, [str(warning.message) for warning in caught]

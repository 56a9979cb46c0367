"""Hands problems to an executor's device slots, and stores each winner as soon as it is known."""

import itertools
import math
import os
import time
import warnings
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from autotune.catalogue import Case
from autotune.contract import AutotuneError, Device
from autotune.dispatch import forget_choices
from autotune.dispatch.stored import PIN_VARIABLE
from autotune.measure.prefetch import LOOK_AHEAD
from autotune.runtime.plugin_errors import plugin_code
from autotune.runtime.worker import WorkerLost
from autotune.store import Peaks, shipped_store, user_store
from autotune.studies.paths import JournalPaths
from autotune.tuning.backlog import Backlog, Pending
from autotune.tuning.executor import DeviceSlot, Executor, HostLost
from autotune.tuning.known_winners import known_winners
from autotune.tuning.settings import Settings
from autotune.tuning.task import Task, TaskResult, TuneResult
from autotune.tuning.verdicts import entry_after, has_failed_check

_POLL_SECONDS = 0.5
_MOST_ATTEMPTS = 3

Finished = Generator[tuple[Device, TuneResult], None, None]


class Scheduler:
    """Tunes each case once for each device model. The run's time counts from `start`."""

    def __init__(
        self,
        executor: Executor,
        cases: Sequence[Case],
        settings: Settings,
        start: float | None = None,
    ) -> None:
        self._executor, self._cases, self._settings = executor, cases, settings
        self._end = (start or time.monotonic()) + (settings.time or math.inf)
        self._store, self._shipped = user_store(), shipped_store()
        self._journals = JournalPaths(self._store)
        self._backlogs: dict[Device, Backlog] = {}
        self._given_up: set[tuple[str, str]] = set()
        self._running: dict[Future[Any], tuple[DeviceSlot, Pending | None]] = {}
        """Each task's slot and problem. A task without a problem measures the device's peaks."""

    @property
    def models(self) -> list[Device]:
        """The models found so far. A cluster adds to them as its workers join."""
        return list(self._backlogs)

    def run(self) -> Finished:
        """Yield each case once it is stored. Those that the time does not reach are left out."""
        if os.environ.get(PIN_VARIABLE):
            warnings.warn(f"calls ignore new results while {PIN_VARIABLE} is set", stacklevel=1)
        try:
            yield from self._run()
        finally:
            self._executor.close()

    def _run(self) -> Finished:
        last_busy = time.monotonic()
        while True:
            for future in [future for future in self._running if future.done()]:
                slot, pending = self._running.pop(future)
                yield from ((slot.model, done) for done in self._collect(slot, pending, future))
            slots = self._slots()
            for slot in slots:
                if slot.model not in self._backlogs:
                    yield from ((slot.model, done) for done in self._add_model(slot.model))
                self._occupy(slot, slots)
            if busy := [*self._running, *self._executor.joining()]:
                wait(busy, _POLL_SECONDS, FIRST_COMPLETED)
                last_busy = time.monotonic()
            elif self._backlogs and not any(backlog.queue for backlog in self._backlogs.values()):
                return
            elif self._backlogs and time.monotonic() - last_busy >= self._executor.patience:
                break
            else:
                time.sleep(_POLL_SECONDS)
        for model, backlog in self._backlogs.items():
            failure = TaskResult(failure=f"no {model.name} is left to tune it on")
            yield from ((model, done) for p in backlog.queue for done in _results(p, failure))

    def _slots(self) -> list[DeviceSlot]:
        return [s for s in self._executor.slots() if (s.host, s.device) not in self._given_up]

    def _add_model(self, model: Device) -> Iterator[TuneResult]:
        backlog = self._backlogs[model] = Backlog(model, self._settings, self._end)
        yield from backlog.fill(self._cases, self._store.read(model), self._journals)
        if backlog.queue:
            with self._store.update(model):  # A cache that is read-only fails before any tuning.
                pass

    def _occupy(self, slot: DeviceSlot, slots: Sequence[DeviceSlot]) -> None:
        backlog, busy = self._backlogs[slot.model], [each for each, _ in self._running.values()]
        if any(each.exclusive_key == slot.exclusive_key for each in busy):
            return
        if backlog.needs_peaks:
            if not any(each.model == slot.model for each in busy):
                self._running[self._executor.measure_peaks(slot)] = slot, None
        elif pending := backlog.take(
            len({s.exclusive_key for s in slots if s.model == slot.model})
        ):
            files = [*self._store.read_all(), *self._shipped.read_all()]
            known = known_winners(pending.case, slot.model, files, self._journals)
            now = time.monotonic()
            most_seconds = max(self._end - now, 0.0) + self._settings.grace_seconds
            task = Task(
                self._settings, pending.journal, known, pending.deadline - now, most_seconds
            )
            upcoming = [each.case for each in itertools.islice(backlog.queue, LOOK_AHEAD)]
            self._running[self._executor.tune(slot, pending.case, task, upcoming)] = slot, pending

    def _collect(
        self, slot: DeviceSlot, pending: Pending | None, future: Future[Any]
    ) -> list[TuneResult]:
        try:
            result = future.result()
            if pending:
                _require_our_source(pending.case, slot.model, result)
        except AutotuneError as error:
            return self._recover(slot, pending, error)
        if not pending:
            self._store_peaks(slot.model, result)
            return []
        self._backlogs[slot.model].note_finished(pending)
        self._store_result(slot.model, pending.case, result)
        return [] if result.out_of_time else _results(pending, result)

    def _recover(
        self, slot: DeviceSlot, pending: Pending | None, error: AutotuneError
    ) -> list[TuneResult]:
        """A lost host or process may be the problem's doing. Any other fault is the device's."""
        if pending and isinstance(error, HostLost | WorkerLost):
            pending.attempts += 1
            lost = isinstance(error, HostLost)
            news = (
                f"{slot.label} was lost" if lost else f"the process on {slot.label} died: {error}"
            )
            if pending.attempts == _MOST_ATTEMPTS:
                return _results(
                    pending, TaskResult(failure=f"tried {_MOST_ATTEMPTS} times; {news}")
                )
        else:
            self._given_up.add((slot.host, slot.device))
            if self._executor.is_local and not self._slots():
                raise error
            news = f"{slot.label} is given up: {error}"
        if pending:
            self._backlogs[slot.model].queue.appendleft(pending)
            news += f"; {pending.case.id} goes back in the queue"
        warnings.warn(news, stacklevel=1)
        return []

    def _store_peaks(self, model: Device, peaks: Peaks) -> None:
        with self._store.update(model) as results:
            results.peaks = peaks
        self._backlogs[model].sort(peaks)

    def _store_result(self, model: Device, case: Case, result: TaskResult) -> None:
        if result.entry or any(map(has_failed_check, result.trials)):
            with self._store.update(model) as results:
                former = results.find(case.op, case.problem)
                if not (former or result.entry):
                    former = self._shipped.read(model).find(case.op, case.problem)
                results.replace(case.op, case.problem, entry_after(case, model, result, former))
            forget_choices()


def _require_our_source(case: Case, model: Device, result: TaskResult) -> None:
    """Another process has its own copy of the plugin, which may have been edited meanwhile."""
    with plugin_code("planning"):
        if result.entry and not result.entry.is_current(case.op, case.problem, model):
            raise AutotuneError(f"it has other kernel sources for {case.op.name}")


def _results(pending: Pending, result: TaskResult) -> list[TuneResult]:
    study = pending.journal if pending.journal.exists() else None
    entry, failure = result.entry, result.failure
    return [
        TuneResult(case=pending.case, study=study, **vars(result)),
        *(
            TuneResult(case=c, entry=entry, failure=failure, skipped=True)
            for c in pending.duplicates
        ),
    ]

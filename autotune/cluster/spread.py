"""Hands problems to a fleet's devices, one at a time to each, and again if one is lost."""

import dataclasses
import math
import time
import warnings
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any

import autotune
from autotune.catalogue import Case
from autotune.cluster.errands import Introduction, Luggage, Receipt, source_digests
from autotune.cluster.fleet import Fleet, MachineLost
from autotune.cluster.luggage import bring_home, pack
from autotune.contract import AutotuneError, Device, UsageError
from autotune.runtime.background import abandon, in_background
from autotune.runtime.worker import WorkerLost
from autotune.store import Peaks, user_store
from autotune.tuning.job import Order, TuneResult
from autotune.tuning.run import costliest_first, settled_entry
from autotune.tuning.settings import Settings

_POLL_SECONDS = 0.5
_MOST_ATTEMPTS = 3
_ANY_PEAKS = Peaks(read_gbps=1000, write_gbps=1000)  # to order problems by, until measured

Finished = Generator[tuple[Device, TuneResult], None, None]


@dataclass(frozen=True)
class _Station:
    """One device of one machine."""

    address: str
    name: str
    model: Device
    hardware: str
    """Equal for two workers that see the same GPU, which then take turns at whole problems."""
    label: str = dataclasses.field(compare=False)


@dataclass(eq=False)
class _Task:
    case: Case
    attempts: int = 0
    luggage: Luggage | None = None


class Spread:
    """Tunes each case once for each model in the fleet, and closes the fleet afterwards."""

    def __init__(
        self,
        fleet: Fleet,
        device: str,
        cases: Sequence[Case],
        settings: Settings,
        tell: Callable[[str], None] = lambda news: None,
    ) -> None:
        self._fleet, self._device, self._cases, self._settings = fleet, device, cases, settings
        self._tell = tell
        self.models: list[Device] = []
        """Those found so far."""
        self._end = time.monotonic() + (settings.time or math.inf)
        self._probes = list({case.op.name: case for case in reversed(cases)}.values())
        self._digests: dict[Device, dict[str, str]] = {}
        self._known: dict[str, str] = {}
        self._refusals: list[str] = []
        self._stations: list[_Station] = []
        self._queues: dict[Device, list[_Task]] = {}
        self._begun: set[Device] = set()
        self._greetings: dict[Future[Introduction], str] = {}
        self._running: dict[Future[Receipt], tuple[_Station, _Task]] = {}

    def tune(self) -> Finished:
        """Yield each case once it is stored. Those whose turn comes too late are left out."""
        try:
            yield from self._work()
        finally:
            self._fleet.close()
            wait(self._pending(), timeout=2)  # for the errands to clear up after themselves

    def _work(self) -> Finished:
        last_busy = time.monotonic()
        while True:
            for future in [future for future in self._running if future.done()]:
                yield from self._collect(*self._running.pop(future), future)
            self._call_the_roll()
            for greeting in [future for future in self._greetings if future.done()]:
                self._admit(self._greetings.pop(greeting), greeting)
            for station in self._stations:
                yield from self._occupy(station)
            if self._pending():
                wait(self._pending(), _POLL_SECONDS, FIRST_COMPLETED)
                last_busy = time.monotonic()
            elif self._queues and not any(self._queues.values()):
                return
            elif not self._queues and self._refusals:
                raise UsageError("\n".join(self._refusals))
            elif time.monotonic() - last_busy < self._fleet.patience:
                time.sleep(_POLL_SECONDS)
            else:
                break
        if not self._queues:
            raise UsageError(f"{self._fleet.name} has no workers; start them with `dask worker`")
        for model, tasks in self._queues.items():
            for task in tasks:
                yield model, TuneResult(task.case, failure=f"no {model.name} is left to tune it on")

    def _call_the_roll(self) -> None:
        """Greet the machines that have come, and stop waiting for those that have gone."""
        present = self._fleet.machines()
        gone = self._known.keys() - present.keys()
        owners: dict[Future[Any], str] = {f: s.address for f, (s, _) in self._running.items()}
        for future, address in (owners | self._greetings).items():
            if address in gone:
                abandon(future, MachineLost("it left the cluster"))
        for address in gone:
            self._forget(address)
        for address in present.keys() - self._known.keys():
            self._known[address] = present[address]
            orders = [Order.of(case) for case in self._probes]
            greeting = self._start(
                address, "introduce", self._device, orders, self._settings.timeout
            )
            self._greetings[greeting] = address

    def _forget(self, address: str) -> None:
        self._known.pop(address, None)
        self._stations = [station for station in self._stations if station.address != address]

    def _admit(self, address: str, greeting: Future[Introduction]) -> None:
        if not (machine := self._known.get(address)):
            return
        try:
            self._vet(introduction := greeting.result())
        except AutotuneError as error:
            self._refusals.append(f"{machine} is refused: {error}")
        else:
            for name, serial, model in introduction.devices:
                hardware = serial if model.is_gpu else f"{address} {serial}"
                station = _Station(address, name, model, hardware, f"{name} of {machine}")
                self._stations.append(station)
                self._tell(f"Device: {station.label}, {model.name}")
                if model not in self._queues:
                    self._queues[model] = self._tasks(model)
                    self.models.append(model)
        while self._queues and self._refusals:  # until then, they may yet become the error
            warnings.warn(self._refusals.pop(0), stacklevel=1)

    def _vet(self, theirs: Introduction) -> None:
        if theirs.version != autotune.__version__:
            raise AutotuneError(f"it has autotune {theirs.version}, not {autotune.__version__}")
        if theirs.missing:
            raise AutotuneError(f"it lacks the plugin for {', '.join(sorted(theirs.missing))}")
        for model, digests in theirs.digests.items():
            if model not in self._digests:
                self._digests[model] = source_digests(self._probes, model, self._settings.timeout)
            if others := sorted(op for op in digests if digests[op] != self._digests[model][op]):
                raise AutotuneError(f"it has other kernel sources for {', '.join(others)}")

    def _tasks(self, model: Device) -> list[_Task]:
        with user_store().update(model) as results:  # fails early if the cache is read-only
            peaks = results.peaks or _ANY_PEAKS
        return [_Task(case) for case in costliest_first(list(self._cases), peaks, self._settings)]

    def _occupy(self, station: _Station) -> Finished:
        """Give a free station the next problem that needs tuning."""
        model, queue = station.model, self._queues[station.model]
        if not queue or any(s.hardware == station.hardware for s, _ in self._running.values()):
            return
        # A catalogue may list one problem under two ids.
        taken = [(t.case.op, t.case.problem) for s, t in self._running.values() if s.model == model]
        stored = user_store().read(model)
        for task in [task for task in queue if (task.case.op, task.case.problem) not in taken]:
            queue.remove(task)
            if entry := settled_entry(task.case, stored, model, self._settings):
                yield model, TuneResult(task.case, entry, skipped=True)
            elif seconds := self._share_of_time(model):
                self._begun.add(model)
                task.attempts += 1
                task.luggage = None if self._fleet.is_local else pack(model, task.case)
                settings = dataclasses.replace(self._settings, time=self._settings.time and seconds)
                errand = ("tune", station.name, Order.of(task.case), settings, task.luggage)
                self._running[self._start(station.address, *errand)] = station, task
                return

    def _share_of_time(self, model: Device) -> float:
        """The seconds for the next problem: none if time is up, unless nothing has been tried."""
        lanes = len({station.hardware for station in self._stations if station.model == model})
        rounds = math.ceil((len(self._queues[model]) + 1) / lanes)
        return max((self._end - time.monotonic()) / rounds, 0.0 if model in self._begun else 1e-3)

    def _collect(self, station: _Station, task: _Task, future: Future[Receipt]) -> Finished:
        case, model = task.case, station.model
        try:
            receipt = future.result()
            tuned = TuneResult(case, **receipt.tuned)
            if tuned.entry and not tuned.entry.is_current(case.op, case.problem, model):
                raise AutotuneError(f"it has other kernel sources for {case.op.name}")
        except AutotuneError as error:
            yield from self._retry(station, task, error)
            return
        if task.luggage:
            bring_home(model, tuned, task.luggage, receipt)
        for warning in receipt.warnings:
            warnings.warn(f"{station.label}: {warning}", stacklevel=1)
        yield model, tuned

    def _retry(self, station: _Station, task: _Task, error: AutotuneError) -> Finished:
        """A lost machine or process may be the problem's doing. Any other fault is the device's."""
        if isinstance(error, MachineLost):
            self._forget(station.address)
            news = f"{station.label} was lost"
        elif isinstance(error, WorkerLost):
            news = f"the process on {station.label} died: {error}"
        else:
            self._stations = [other for other in self._stations if other != station]
            task.attempts -= 1
            news = f"{station.label} is given up: {error}"
        if task.attempts < _MOST_ATTEMPTS:
            warnings.warn(f"{news}; {task.case.id} goes back in the queue", stacklevel=1)
            self._queues[station.model].insert(0, task)
        else:
            yield (
                station.model,
                TuneResult(task.case, failure=f"tried {task.attempts} times; {news}"),
            )

    def _start(self, address: str, errand: str, *args: object) -> Future[Any]:
        return in_background(lambda: self._fleet.call(address, errand, *args))

    def _pending(self) -> list[Future[Any]]:
        return [*self._greetings, *self._running]

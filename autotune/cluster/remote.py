"""The executor for hosts that come and go, and that share no file system with the caller."""

import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import autotune
from autotune.catalogue import Case
from autotune.cluster.host import WorkerInfo, source_digests
from autotune.contract import AutotuneError, Device, UsageError
from autotune.runtime.background import abandon, in_background
from autotune.store import Peaks, writing
from autotune.store.files import write_atomically
from autotune.tuning.executor import DeviceSlot, HostLost
from autotune.tuning.settings import Settings
from autotune.tuning.task import CaseRef, Task, TaskResult


class Hosts(Protocol):
    """A way to reach the machines of a cluster."""

    name: str
    patience: float

    def present(self) -> dict[str, str]:
        """The address of each host that is there now, and what to call it."""

    def call(self, address: str, request: str, *args: object) -> Any:
        """Run a method of `host.Requests` there, and wait. Several threads do this at once."""

    def close(self) -> None:
        """Stop the requests that are still running."""


class RemoteExecutor:
    """Offers the `device` of each host that has this autotune and the same code for the cases."""

    is_local = False

    def __init__(
        self,
        hosts: Hosts,
        device: str,
        cases: Sequence[Case],
        settings: Settings,
        tell: Callable[[str], None] = lambda news: None,
    ) -> None:
        if settings.jobs > 1:
            raise UsageError("--jobs is for one device; several devices take one problem each")
        self._hosts, self._device, self._timeout, self._tell = hosts, device, settings.timeout, tell
        self.patience, self._start = hosts.patience, time.monotonic()
        self._probes = list({case.op.name: case for case in reversed(cases)}.values())
        self._our_digests: dict[Device, dict[str, str]] = {}
        self._names: dict[str, str] = {}
        self._slots: list[DeviceSlot] = []
        self._calls: dict[Future[Any], str] = {}
        self._joining: dict[Future[WorkerInfo], str] = {}
        self._refusals: list[str] = []
        self._has_had_slots = False

    def slots(self) -> list[DeviceSlot]:
        self._follow_membership()
        for future in [future for future in self._joining if future.done()]:
            self._admit(self._joining.pop(future), future)
        if self._has_had_slots:
            while self._refusals:
                warnings.warn(self._refusals.pop(0), stacklevel=1)
        elif self._refusals and not self._joining:
            raise UsageError("\n".join(self._refusals))
        elif not self._joining and time.monotonic() - self._start >= self.patience:
            raise UsageError(f"{self._hosts.name} has no workers; start them with `dask worker`")
        return self._slots

    def joining(self) -> list[Future[Any]]:
        return list(self._joining)

    def measure_peaks(self, slot: DeviceSlot) -> Future[Peaks]:
        return self._begin(
            slot.host, lambda: self._hosts.call(slot.host, "measure_peaks", slot.device)
        )

    def tune(
        self, slot: DeviceSlot, case: Case, task: Task, upcoming: Sequence[Case]
    ) -> Future[TaskResult]:
        def call() -> TaskResult:
            sent = _content(task.journal)
            request = ("tune", slot.device, CaseRef.of(case), task, sent)
            reply: tuple[TaskResult, bytes, list[str]] = self._hosts.call(slot.host, *request)
            result, journal, notices = reply
            # If another run here has added to the study meanwhile, its trials stay.
            if journal and _content(task.journal) == sent:
                with writing(task.journal):
                    write_atomically(task.journal, journal)
            for notice in notices:
                warnings.warn(f"{slot.label}: {notice}", stacklevel=1)
            return result

        return self._begin(slot.host, call)

    def close(self) -> None:
        self._hosts.close()

    def _begin(self, address: str, call: Callable[[], Any]) -> Future[Any]:
        self._calls[future := in_background(call)] = address
        return future

    def _follow_membership(self) -> None:
        """Stop waiting for the hosts that have gone, and ask new ones to describe themselves."""
        present = self._hosts.present()
        gone = self._names.keys() - present.keys()
        for future, address in list(self._calls.items()):
            if address not in present:
                abandon(future, HostLost("it left the cluster"))
            if future.done():
                del self._calls[future]
                if isinstance(future.exception(), HostLost):
                    gone.add(address)
        self._names = {address: self._names[address] for address in self._names.keys() - gone}
        self._slots = [slot for slot in self._slots if slot.host not in gone]
        probes = [CaseRef.of(case) for case in self._probes]
        for address in present.keys() - self._names.keys():
            self._names[address] = present[address]
            describe = partial(
                self._hosts.call, address, "describe", self._device, probes, self._timeout
            )
            self._joining[self._begin(address, describe)] = address

    def _admit(self, address: str, description: Future[WorkerInfo]) -> None:
        if not (host := self._names.get(address)):
            return
        try:
            self._require_same_code(info := description.result())
        except AutotuneError as error:
            self._refusals.append(f"{host} is refused: {error}")
            return
        for name, serial, model in info.devices:
            key = serial if model.is_gpu else f"{address} {serial}"
            self._slots.append(DeviceSlot(address, name, model, key, f"{name} of {host}"))
            self._tell(f"Device: {name} of {host}, {model.name}")
            self._has_had_slots = True

    def _require_same_code(self, theirs: WorkerInfo) -> None:
        if theirs.version != autotune.__version__:
            raise AutotuneError(f"it has autotune {theirs.version}, not {autotune.__version__}")
        if theirs.missing:
            raise AutotuneError(f"it lacks the plugin for {', '.join(sorted(theirs.missing))}")
        for model, digests in theirs.digests.items():
            if model not in self._our_digests:
                self._our_digests[model] = source_digests(self._probes, model, self._timeout)
            if others := sorted(
                op for op in digests if digests[op] != self._our_digests[model][op]
            ):
                raise AutotuneError(f"it has other kernel sources for {', '.join(others)}")


def _content(journal: Path) -> bytes:
    return journal.read_bytes() if journal.is_file() else b""

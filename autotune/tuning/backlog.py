"""Which problems a device model still needs tuned, in what order, and for how long each."""

import contextlib
import math
import statistics
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from autotune.catalogue import Case
from autotune.contract import AutotuneError, Device
from autotune.measure.peaks import lacks_peak, limit_us, work_of
from autotune.runtime.plugin_errors import plugin_code
from autotune.search import Metric, Sampler
from autotune.store import Entry, Peaks, Results
from autotune.studies.paths import JournalPaths
from autotune.tuning.settings import Settings
from autotune.tuning.task import TuneResult

_LAUNCH_US = 2.0


@dataclass(eq=False)
class Pending:
    """A problem that waits to be tuned."""

    case: Case
    journal: Path
    duplicates: list[Case] = field(default_factory=list)
    """The same problem under other ids."""
    attempts: int = 0
    deadline: float = math.inf


class Backlog:
    """One model's queue. Its problems share the time until `end`."""

    def __init__(self, model: Device, settings: Settings, end: float) -> None:
        self._model, self._settings, self._end = model, settings, end
        self.queue: deque[Pending] = deque()
        self.needs_peaks = False
        self._overruns: list[float] = []
        self._begun = False

    def fill(
        self, cases: Sequence[Case], stored: Results, journals: JournalPaths
    ) -> Iterator[TuneResult]:
        """Queue the cases that need tuning, and yield the others, for as long as there is time."""
        queued: dict[object, Pending] = {}
        for number, case in enumerate(cases):
            if number and time.monotonic() > self._end:
                break
            entry = stored.find(case.op, case.problem)
            journal = journals.path(self._model, case, entry.problem if entry else None)
            if twin := queued.get((case.op, case.problem)):
                twin.duplicates.append(case)
            elif entry and self._is_finished(case, entry, journal):
                yield TuneResult(case=case, entry=entry, skipped=True)
            else:
                self.queue.append(
                    queued.setdefault((case.op, case.problem), Pending(case, journal))
                )
        peaks = stored.peaks
        if not peaks or any(self._lacks_peak(pending.case, peaks) for pending in self.queue):
            self.needs_peaks = bool(self.queue) and self._settings.peaks
        else:
            self.sort(peaks)

    def sort(self, peaks: Peaks) -> None:
        """Put a recorded workload in the order of the time that it spends, the costliest first."""

        def cost_us(pending: Pending) -> float:
            case = pending.case
            with contextlib.suppress(AutotuneError), plugin_code("sizing", self._settings.timeout):
                least_us = limit_us(case.op, case.problem, self._model, peaks)
                return case.count * (least_us + _LAUNCH_US)
            return 0.0

        self.needs_peaks = False
        if any(pending.case.count > 1 for pending in self.queue):
            self.queue = deque(sorted(self.queue, key=cost_us, reverse=True))

    def take(self, slots: int) -> Pending | None:
        """The next problem, with its deadline. The first is tuned even if the time is up."""
        now = time.monotonic()
        if self._begun and now > self._end:
            self.queue.clear()
        if not self.queue:
            return None
        share = (self._end - now) / math.ceil(len(self.queue) / slots)
        # Finalists are timed after each deadline, and the last problems must not pay for that.
        allowance = statistics.fmean(self._overruns[-64:] or [0.0])
        self._begun, pending = True, self.queue.popleft()
        pending.deadline = now + max(share - allowance, 0.0)
        return pending

    def note_finished(self, pending: Pending) -> None:
        self._overruns.append(max(time.monotonic() - pending.deadline, 0.0))

    def _is_finished(self, case: Case, entry: Entry, journal: Path) -> bool:
        """Whether the entry is current, and nothing gives its search a reason to go on."""
        settings = self._settings
        if bool(entry.energy_uj) != (settings.metric is Metric.ENERGY):
            return False
        if entry.versions.get("l2") != settings.conditions.get("l2"):
            return False
        with contextlib.suppress(AutotuneError):  # Tuning the problem will report the fault.
            with plugin_code("planning", settings.timeout):
                if settings.force or not entry.is_current(case.op, case.problem, self._model):
                    return False
            if not journal.exists():
                return settings.sampler != Sampler.GRID
            return self._is_study_finished(case, entry, journal)
        return False

    def _is_study_finished(self, case: Case, entry: Entry, journal: Path) -> bool:
        from autotune.studies.journal import latest_study  # Optuna is slow to import.
        from autotune.tuning.candidates import Candidates

        settings, study = self._settings, latest_study(journal)
        if not study or any(
            t.config.as_dict() == entry.config and not t.timing for t in study.trials
        ):
            return False
        budget = settings.budget(self._model, study.candidates) + study.inherited
        if study.concluded < min(budget, study.candidates) and (
            settings.sets_budget or study.cut_short
        ):
            return False
        # The entry vouches only for the winner. An edited loser, or a new config, may be faster.
        return study.source == Candidates(case, self._model, settings.timeout).digest()

    def _lacks_peak(self, case: Case, peaks: Peaks) -> bool:
        with contextlib.suppress(AutotuneError), plugin_code("sizing", self._settings.timeout):
            return lacks_peak(peaks, work_of(case.op, case.problem))
        return False

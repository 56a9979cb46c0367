"""The loop over problems, which stores each winner as soon as it is known."""

import contextlib
import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence

from autotune.backends.protocol import Backend
from autotune.catalogue import Case
from autotune.contract import AutotuneError, Device
from autotune.dispatch import forget_choices
from autotune.measure.peaks import limit_us
from autotune.runtime.plugin_errors import plugin_code
from autotune.search import Sampler
from autotune.search.trial import Trial
from autotune.store import Entry, Peaks, Results, user_store
from autotune.tuning.crew import Crew
from autotune.tuning.job import Job, TuneResult
from autotune.tuning.schedule import Schedule
from autotune.tuning.settings import Settings

_LAUNCH_US = 2.0


def tune_cases(
    backend: Backend,
    cases: Sequence[Case],
    settings: Settings,
    on_trial: Callable[[Case, Trial], None] = lambda case, trial: None,
) -> Iterator[TuneResult]:
    """Tune the cases that need it, and yield each once it is stored.

    Cases whose turn comes after `settings.time` is up are left out. With several jobs, cases end
    in any order, and `on_trial` hears nothing.
    """
    end = time.monotonic() + (settings.time or math.inf)
    store, device = user_store(), backend.device
    stored = store.read(device)
    pending: list[Case] = []
    for case in cases:
        if entry := settled_entry(case, stored, device, settings):
            yield TuneResult(case, entry, skipped=True)
        else:
            pending.append(case)
    if not pending:
        return

    jobs = min(settings.jobs, len(pending))
    warned = _warn_of_company(backend, workers=0)
    with contextlib.ExitStack() as held:
        if jobs > 1:
            crew: Crew | Job = held.enter_context(Crew(backend, settings, jobs))
        else:
            crew = held.enter_context(Job(backend, settings, on_trial=on_trial))
        with store.update(device) as results:  # also fails early if the cache is read-only
            results.peaks = peaks = results.peaks or crew.measure_peaks()
        for tuned in crew.tune_all(Schedule(costliest_first(pending, peaks, settings), end, jobs)):
            if tuned.entry:
                with store.update(device) as results:
                    results.put(tuned.entry)
                forget_choices()
            warned = warned or _warn_of_company(backend, workers=jobs)
            yield tuned


def settled_entry(case: Case, stored: Results, device: Device, settings: Settings) -> Entry | None:
    """The stored entry, if it is current and its study is owed nothing."""
    if not settings.force and (entry := stored.find(case.op, case.problem)):
        with contextlib.suppress(AutotuneError):
            with plugin_code("planning", settings.timeout):
                current = entry.is_current(case.op, case.problem, device)
            if current and not _is_owed_trials(case, entry, device, settings):
                return entry
    return None


def _is_owed_trials(case: Case, entry: Entry, device: Device, settings: Settings) -> bool:
    from autotune.studies.journal import Journal
    from autotune.tuning.candidates import Candidates  # Optuna is slow to import

    if not (study := Journal(user_store(), device, case).latest()):
        return settings.sampler == Sampler.GRID
    if any(not trial.timing and trial.config.as_dict() == entry.config for trial in study.trials):
        return True  # it has failed since it was stored, and nothing took its place
    budget = min(settings.budget(device, study.candidates), study.candidates)
    if study.concluded < budget and (settings.sets_budget or study.cut_short):
        return True
    # The entry vouches only for the winner's code. A loser that was edited may be faster now.
    return study.source != Candidates(case, device, settings.timeout).digest()


def costliest_first(cases: list[Case], peaks: Peaks, settings: Settings) -> list[Case]:
    """A recorded workload in the order of the time that it spends; other cases as they come."""

    def cost_us(case: Case) -> float:
        with contextlib.suppress(AutotuneError), plugin_code("sizing", settings.timeout):
            return case.count * (limit_us(case.op, case.problem, peaks) + _LAUNCH_US)
        return 0.0

    return sorted(cases, key=cost_us, reverse=True) if any(c.count > 1 for c in cases) else cases


def _warn_of_company(backend: Backend, workers: int) -> bool:
    if others := max(backend.other_processes() - workers, 0):
        who = "another process is" if others == 1 else f"{others} other processes are"
        warnings.warn(f"{who} using {backend.name}, which may skew the timings", stacklevel=1)
    return bool(others)

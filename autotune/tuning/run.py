"""The loop over problems, which stores each winner as soon as it is known."""

import contextlib
import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from autotune.backends.protocol import Backend
from autotune.catalogue import Case
from autotune.contract import AutotuneError, Device
from autotune.dispatch import forget_choices
from autotune.store import Entry, Peaks, Results, StoreError, user_store
from autotune.tuning.company import other_processes
from autotune.tuning.guard import plugin_code
from autotune.tuning.lab import Lab
from autotune.tuning.peaks import limit_us
from autotune.tuning.references import Fixtures
from autotune.tuning.settings import Sampler, Settings
from autotune.tuning.trial import Trial

_LOOK_AHEAD = 4
_LAUNCH_US = 2.0


@dataclass
class Tuned:
    """What a run did about one problem."""

    case: Case
    entry: Entry | None = None
    skipped: bool = False
    """Whether the entry was already there, and current."""
    trials: list[Trial] = field(default_factory=list)
    resumed: int = 0
    """How many of the trials an earlier run made."""
    study: Path | None = None
    failure: str = ""
    """Why there is no entry."""


def tune_cases(
    backend: Backend,
    cases: Sequence[Case],
    settings: Settings,
    on_trial: Callable[[Case, Trial], None] = lambda case, trial: None,
) -> Iterator[Tuned]:
    """Tune the cases that need it, and yield each once it is stored.

    Cases whose turn comes after `settings.time` is up are left out.
    """
    end = time.monotonic() + (settings.time or math.inf)
    store, device = user_store(), backend.device
    stored = store.read(device)
    pending: list[Case] = []
    for case in cases:
        if entry := settled_entry(case, stored, device, settings):
            yield Tuned(case, entry, skipped=True)
        else:
            pending.append(case)
    if not pending:
        return

    warned = _warn_of_company(backend, workers=0)
    # References for later problems are worked out meanwhile, except where that would skew timings.
    fixtures = Fixtures(settings.seed, _LOOK_AHEAD if device.is_gpu else 0, settings.timeout)
    fixtures.expect(pending)
    with Lab(backend, settings.timeout) as lab:
        with store.update(device) as results:  # also fails early if the cache is read-only
            results.peaks = peaks = results.peaks or lab.measure_peaks()
        pending = costliest_first(pending, peaks, settings)
        for position, case in enumerate(pending):
            now = time.monotonic()
            if position and now > end:
                return
            deadline = now + (end - now) / (len(pending) - position)
            fixtures.expect(pending[position:])
            tuned = _tune_case(lab, case, fixtures, settings, deadline, on_trial)
            if tuned.entry:
                with store.update(device) as results:
                    results.put(tuned.entry)
                forget_choices()
            warned = warned or _warn_of_company(backend, workers=1)
            yield tuned


def settled_entry(case: Case, stored: Results, device: Device, settings: Settings) -> Entry | None:
    """The stored entry, if it is current and its study is owed no more trials."""
    entry = None if settings.force else stored.find(case.op, case.problem)
    current = False
    with contextlib.suppress(AutotuneError), plugin_code("planning", settings.timeout):
        current = bool(entry and entry.is_current(case.op, case.problem, device))
    if current and settings.sets_budget:
        from autotune.tuning.search.studies import Journal  # Optuna is slow to import

        study = Journal(user_store(), device, case).latest()
        if study and study.concluded < min(
            settings.budget(device, study.candidates), study.candidates
        ):
            return None
        if not study and settings.sampler == Sampler.GRID:
            return None
    return entry if current else None


def costliest_first(cases: list[Case], peaks: Peaks, settings: Settings) -> list[Case]:
    """A recorded workload in the order of the time that it spends; other cases as they come."""

    def cost_us(case: Case) -> float:
        with contextlib.suppress(AutotuneError), plugin_code("sizing", settings.timeout):
            return case.count * (limit_us(case.op, case.problem, peaks) + _LAUNCH_US)
        return 0.0

    return sorted(cases, key=cost_us, reverse=True) if any(c.count > 1 for c in cases) else cases


def _tune_case(
    lab: Lab,
    case: Case,
    fixtures: Fixtures,
    settings: Settings,
    deadline: float,
    on_trial: Callable[[Case, Trial], None],
) -> Tuned:
    from autotune.tuning.problem import ProblemTuner  # Optuna is slow to import

    tuned, tuner = Tuned(case), None
    try:
        with plugin_code(f"listing the tensors of {case.op.name}", settings.timeout):
            signature = case.op.tensors(case.problem)
        if case.op.work:  # the closing table needs it
            with plugin_code(f"counting the work of {case.op.name}", settings.timeout):
                case.op.work(case.problem)
        lab.require_room(signature)
        tuner = ProblemTuner(lab, case, settings, lambda trial: on_trial(case, trial))
        lab.begin(fixtures.take(case), tuner.same_bits)
        stored = user_store().read(lab.backend.device).find(case.op, case.problem)
        tuned.entry = tuner.tune(stored, deadline)
    except StoreError:
        raise
    except AutotuneError as error:
        tuned.failure = str(error)
    if tuner:
        tuned.trials, tuned.resumed = list(tuner.trials.values()), tuner.resumed
        tuned.study = tuner.journal.path
    if not tuned.entry and not tuned.failure:
        first = tuned.trials[0]
        tuned.failure = f"no candidate passed; {first.config} {first.outcome}: {first.reason}"
    return tuned


def _warn_of_company(backend: Backend, workers: int) -> bool:
    if others := other_processes(backend, workers):
        who = "another process is" if others == 1 else f"{others} other processes are"
        warnings.warn(f"{who} using {backend.name}, which may skew the timings", stacklevel=1)
    return bool(others)

"""Tunes one problem: search, then a final race, then the entry to store."""

import contextlib
import math
from collections.abc import Callable

from autotune.catalogue import Case
from autotune.contract import AutotuneError, Plan
from autotune.store import Entry, fingerprint, problem_fields
from autotune.tuning.lab import Lab
from autotune.tuning.search import Search, distinct_candidates
from autotune.tuning.settings import Settings
from autotune.tuning.timing import Timing
from autotune.tuning.trial import Outcome, Trial
from autotune.tuning.worker import WorkerTimeout

_FINALISTS = 4
_CLEARLY_SLOWER = 1.1


def tune_problem(
    lab: Lab, case: Case, settings: Settings, on_trial: Callable[[Trial], None]
) -> Entry | None:
    """The winner for the problem that `lab` holds, or None if no candidate passed."""
    plans = distinct_candidates(case.op, case.problem, lab.backend.device, on_trial)
    if not plans:
        return None
    default = next(iter(plans))
    search = Search(list(plans), [default], settings.seed)
    budget = settings.trials_on(lab.backend.device)
    passed: list[tuple[float, Trial]] = []
    for config in (proposed := search.ask(budget)):
        lab.prepare(plans[config])
    for config in proposed:
        slow_us = _CLEARLY_SLOWER * min((time_us for time_us, _ in passed), default=math.inf)
        for trial in lab.try_all({config: plans[config]}, slow_us):
            search.tell(trial)
            on_trial(trial)
            if trial.timing:
                passed.append((trial.timing.time_us, trial))
    if not passed:
        return None

    passed.sort(key=lambda pair: pair[0])
    finalists = [p for i, p in enumerate(passed) if i < _FINALISTS or p[1].config == default]
    fresh = _race(lab, {trial: (plans[trial.config], us) for us, trial in finalists}, on_trial)
    if not fresh:
        return None
    winner = min(fresh, key=lambda trial: fresh[trial].time_us)
    default_us = next((t.time_us for trial, t in fresh.items() if trial.config == default), None)
    return Entry(
        id=case.id,
        op=case.op.name,
        problem=problem_fields(case.problem),
        config=winner.config.as_dict(),
        time_us=round(fresh[winner].time_us, 3),
        spread_us=round(fresh[winner].spread_us, 3),
        default_time_us=default_us and round(default_us, 3),
        error=float(f"{winner.error:.2g}"),
        source=fingerprint(case.op, plans[winner.config]),
        versions=lab.backend.versions(),
    )


def _race(
    lab: Lab, entrants: dict[Trial, tuple[Plan, float]], on_trial: Callable[[Trial], None]
) -> dict[Trial, Timing]:
    """Fresh timings, side by side, of the entrants that survive being timed again."""
    with contextlib.suppress(AutotuneError):
        return dict(zip(entrants, lab.race(list(entrants.values())), strict=True))
    alone: dict[Trial, Timing] = {}
    for trial, entrant in entrants.items():
        try:
            [alone[trial]] = lab.race([entrant])
        except AutotuneError as error:
            outcome = Outcome.TIMED_OUT if isinstance(error, WorkerTimeout) else Outcome.CRASHED
            on_trial(Trial(trial.config, outcome, reason=f"in the final: {error}"))
    return alone

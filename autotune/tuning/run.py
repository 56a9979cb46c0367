"""The loop over problems, which stores each winner as soon as it is known."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Self

from autotune.backends.protocol import Backend
from autotune.catalogue import Case
from autotune.contract import AutotuneError
from autotune.dispatch import forget_choices
from autotune.store import Entry, user_store
from autotune.tuning.fixture import Fixture, make_fixture
from autotune.tuning.lab import Lab
from autotune.tuning.problem import tune_problem
from autotune.tuning.settings import Settings
from autotune.tuning.trial import Trial

_LOOK_AHEAD = 3
_LOOK_AHEAD_BYTES = 2**30


@dataclass
class Tuned:
    """What a run did about one problem."""

    case: Case
    entry: Entry | None = None
    skipped: bool = False
    """Whether the entry was already there, and current."""
    trials: list[Trial] = field(default_factory=list)
    failure: str = ""
    """Why there is no entry."""


def tune_cases(
    backend: Backend,
    cases: Sequence[Case],
    settings: Settings,
    on_trial: Callable[[Case, Trial], None] = lambda case, trial: None,
) -> Iterator[Tuned]:
    """Tune the cases that need it, and yield each once it is stored."""
    store, device = user_store(), backend.device
    stored = store.read(device)

    def current_entry(case: Case) -> Entry | None:
        entry = None if settings.force else stored.find(case.op, case.problem)
        with contextlib.suppress(Exception):  # a plan that raises is reported when it is tuned
            if entry and entry.is_current(case.op, case.problem, device):
                return entry
        return None

    current = {case: entry for case in cases if (entry := current_entry(case))}
    pending = [case for case in cases if case not in current]
    # References for later problems are worked out meanwhile, except where that would skew timings.
    ahead = _LOOK_AHEAD if device.is_gpu else 0
    with (
        Lab(backend, settings.timeout) as lab,
        _Fixtures(pending, settings.seed, ahead) as fixtures,
    ):
        if pending:
            with store.update(device) as results:  # also fails early if the cache is read-only
                results.peaks = results.peaks or lab.measure_peaks()
        for case in cases:
            if case in current:
                yield Tuned(case, current[case], skipped=True)
                continue
            tuned = _tune_case(lab, case, fixtures, settings, on_trial)
            if tuned.entry:
                with store.update(device) as results:
                    results.put(tuned.entry)
                forget_choices()
            yield tuned


def _tune_case(
    lab: Lab,
    case: Case,
    fixtures: "_Fixtures",
    settings: Settings,
    on_trial: Callable[[Case, Trial], None],
) -> Tuned:
    tuned = Tuned(case)

    def record(trial: Trial) -> None:
        tuned.trials = [t for t in tuned.trials if t.config != trial.config] + [trial]
        on_trial(case, trial)

    try:
        lab.require_room(case.op.tensors(case.problem))
        same_bits = bool(case.op.check and case.op.check(case.problem).same_bits)
        lab.begin(fixtures.take(case), same_bits)
        tuned.entry = tune_problem(lab, case, settings, record)
    except AutotuneError as error:
        tuned.failure = str(error)
    if not tuned.entry and not tuned.failure:
        first = tuned.trials[0]
        tuned.failure = f"no candidate passed; {first.config} {first.outcome}: {first.reason}"
    return tuned


class _Fixtures:
    """Makes the cases' fixtures, up to `ahead` of them before they are needed."""

    def __init__(self, cases: Sequence[Case], seed: int, ahead: int) -> None:
        self._cases, self._seed, self._ahead = list(cases), seed, ahead
        self._threads = ThreadPoolExecutor(ahead + 1)
        self._started: dict[Case, Future[Fixture]] = {}
        self._look_ahead(0)

    def take(self, case: Case) -> Fixture:
        started = self._started.pop(case, None)
        self._look_ahead(self._cases.index(case) + 1)
        return started.result() if started else make_fixture(case.op, case.problem, self._seed)

    def _look_ahead(self, position: int) -> None:
        for case in self._cases[position : position + self._ahead]:
            signature = case.op.tensors(case.problem)
            small = signature.bytes_read + signature.bytes_written < _LOOK_AHEAD_BYTES
            if small and case not in self._started:
                job = self._threads.submit(make_fixture, case.op, case.problem, self._seed)
                self._started[case] = job

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

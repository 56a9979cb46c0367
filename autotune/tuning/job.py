"""A job tunes one problem after another, in one evaluator."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

from autotune.backends.protocol import Backend
from autotune.catalogue import Case, decode_problem
from autotune.contract import AutotuneError, Op, Rejected
from autotune.contract.declarations import require_signature
from autotune.measure.evaluator import Evaluator
from autotune.measure.peaks import work_of
from autotune.measure.prefetch import Fixtures
from autotune.runtime.plugin_errors import plugin_code
from autotune.search.trial import Trial
from autotune.store import Entry, Peaks, StoreError, problem_fields
from autotune.tuning.schedule import Schedule
from autotune.tuning.settings import Settings


@dataclass(frozen=True)
class Order:
    """A case without its code, which another process must have for itself."""

    id: str
    op: str
    problem: dict[str, Any]

    @classmethod
    def of(cls, case: Case) -> Self:
        return cls(case.id, case.op.name, problem_fields(case.problem))

    def case(self, ops: Mapping[str, Op[Any]]) -> Case:
        return Case(self.id, ops[self.op], decode_problem(ops[self.op], self.problem))


@dataclass
class TuneResult:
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

    def without_case(self) -> dict[str, Any]:
        """The fields that can be sent to another process."""
        return {name: value for name, value in vars(self).items() if name != "case"}


class Job:
    """One of `jobs` that share the machine."""

    def __init__(
        self,
        backend: Backend,
        settings: Settings,
        jobs: int = 1,
        on_trial: Callable[[Case, Trial], None] = lambda case, trial: None,
    ) -> None:
        self._settings, self._on_trial = settings, on_trial
        self._lab = Evaluator(backend, settings.timeout, jobs)
        self._fixtures = Fixtures(backend.device, settings.seed, settings.timeout)

    def measure_peaks(self) -> Peaks:
        return self._lab.measure_peaks()

    def tune_all(self, schedule: Schedule) -> Iterator[TuneResult]:
        while task := schedule.take():
            case, deadline = task
            self._fixtures.expect([case, *schedule.waiting])
            yield self.tune(case, deadline)
            schedule.finished(deadline)

    def tune(self, case: Case, deadline: float) -> TuneResult:
        evaluator, settings = self._lab, self._settings
        tuned, tuner = TuneResult(case), None
        try:
            with plugin_code(f"listing the tensors of {case.op.name}", settings.timeout):
                require_signature(signature := case.op.tensors(case.problem))
            with plugin_code(f"counting the work of {case.op.name}", settings.timeout):
                work_of(case.op, case.problem)  # the closing table needs it
            try:
                with evaluator.starting():
                    from autotune.tuning.problem import ProblemTuner  # Optuna is slow to import

                    tuner = ProblemTuner(evaluator, case, settings, partial(self._on_trial, case))
            except Rejected:
                evaluator.require_room(
                    signature
                )  # the plainer reason, where a grid is too large as well
                raise
            evaluator.require_room(signature)
            evaluator.begin(self._fixtures.take(case), tuner.same_bits)
            tuned.entry = tuner.tune(deadline)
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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._lab.__exit__()

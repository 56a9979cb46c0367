"""Tunes one problem after another on one device: a search, its journal, and the entry to store."""

import time
from collections.abc import Callable, Sequence
from typing import Self

from autotune.backends.protocol import Backend
from autotune.catalogue import Case
from autotune.contract import AutotuneError, Rejected
from autotune.contract.declarations import require_signature
from autotune.measure.evaluator import Evaluator
from autotune.measure.peaks import reads_of, rereads_of, work_of
from autotune.measure.prefetch import FixturePrefetcher
from autotune.runtime.plugin_errors import OutOfTime, plugin_code
from autotune.search import Metric
from autotune.search.trial import Trial
from autotune.store import StoreError
from autotune.tuning.settings import Settings
from autotune.tuning.task import Task, TaskResult

OnTrial = Callable[[Case, Trial], None]


class Tuner:
    """One of `jobs` that share the machine. It closes the evaluator, unless that was lent."""

    def __init__(
        self,
        backend: Backend,
        settings: Settings,
        jobs: int = 1,
        on_trial: OnTrial | None = None,
        evaluator: Evaluator | None = None,
    ) -> None:
        if settings.metric is Metric.ENERGY:
            backend.joules_used()  # Without a counter, this fails before any search.
        self.evaluator = evaluator or Evaluator(backend, settings.timeout, jobs)
        self._is_lent = bool(evaluator)
        self._fixtures = FixturePrefetcher(backend.device, settings.seed, settings.timeout)
        self._on_trial = on_trial

    def tune(self, case: Case, task: Task, upcoming: Sequence[Case] = ()) -> TaskResult:
        """A fault of the plugin or of the machine fails this problem alone."""
        result = TaskResult()
        self._fixtures.prefetch([case, *upcoming])
        try:
            self._tune(case, task, result)
        except OutOfTime:
            result.out_of_time = True
        except StoreError:
            raise
        except AutotuneError as error:
            result.failure = str(error)
        return result

    def _tune(self, case: Case, task: Task, result: TaskResult) -> None:
        evaluator, timeout, start = self.evaluator, task.settings.timeout, time.monotonic()
        evaluator.cutoff = start + task.most_seconds
        with plugin_code(f"listing the tensors of {case.op.name}", timeout):
            require_signature(signature := case.op.tensors(case.problem))
        with plugin_code(f"counting the work of {case.op.name}", timeout):
            # The closing table must not be the first to fail on these.
            work_of(case.op, case.problem)
            rereads_of(case.op, case.problem)
            reads_of(case.op, case.problem)
        try:
            with evaluator.starting():
                from autotune.tuning.problem import ProblemSearch  # Optuna is slow to import.

                search = ProblemSearch(evaluator, case, task, result, self._on_trial)
        except Rejected:
            evaluator.unload(room_for=signature)  # A lack of memory is the plainer reason.
            raise
        evaluator.unload(room_for=signature)
        search.run(
            self._fixtures.take(case, evaluator.cutoff), deadline=start + task.search_seconds
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._is_lent:
            self.evaluator.__exit__()

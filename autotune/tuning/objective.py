"""Joins a search, which knows configs, to the evaluator, which knows plans."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from autotune.catalogue import Case
from autotune.contract import AutotuneError, Config
from autotune.measure.evaluator import Evaluator, failed_trial
from autotune.search import Metric
from autotune.search.trial import Outcome, Trial
from autotune.search.warm_start import WarmStart
from autotune.tuning.candidates import Candidates

_LONG_SEARCH = 200  # Past this many trials, busy compilers gain more than the latest timings do.


class KernelObjective:
    """The `Objective` of a real run. The evaluator must hold the case's fixture."""

    def __init__(
        self,
        evaluator: Evaluator,
        case: Case,
        candidates: Candidates,
        warm_start: WarmStart,
        budget: int,
        tries_all: bool = False,
    ) -> None:
        self._evaluator, self._case = evaluator, case
        self._plans, self._first = candidates.plans, warm_start.first
        is_long = evaluator.backend.device.is_gpu and min(budget, len(candidates)) > _LONG_SEARCH
        self.in_flight = 2 * evaluator.compilers.width if is_long else 0
        if tries_all and evaluator.backend.device.is_gpu:  # No time can change what comes next.
            self.in_flight = len(candidates)

    def compile_ahead(self, configs: Sequence[Config]) -> None:
        """Start compiling configs that will be tried soon, in place of earlier guesses."""
        # On the CPU, a compiler would compete with the kernel being timed.
        if self._evaluator.backend.device.is_gpu:
            self._evaluator.compilers.clear_queue()
            self._evaluator.compile_ahead(self._plans[config] for config in configs)

    def evaluate(
        self, batch: Sequence[Config], likely_next: Sequence[Config], slow_us: float
    ) -> Iterator[Trial]:
        # This many guesses occupy the spare compilers until the next batch.
        guesses = 2 * (self._evaluator.compilers.width - len(batch))
        soon = (c for n, c in enumerate(likely_next) if n < guesses or c in self._first)
        self.compile_ahead([*batch, *soon])
        plans = {config: self._plans[config] for config in batch}
        return self._evaluator.evaluate(plans, slow_us, in_order=not self.in_flight)

    def time_side_by_side(self, rough_us: Mapping[Config, float], metric: Metric) -> list[Trial]:
        try:
            finalists = [(self._plans[config], us) for config, us in rough_us.items()]
            timings = self._evaluator.time_side_by_side(finalists, metric)
        except AutotuneError as error:
            failure = failed_trial(next(iter(rough_us)), error)
            if len(rough_us) == 1:
                return [dataclasses.replace(failure, reason=f"as a finalist: {failure.reason}")]
            # Timing them one by one finds the culprit.
            return [
                t
                for config, us in rough_us.items()
                for t in self.time_side_by_side({config: us}, metric)
            ]
        return [Trial(c, Outcome.PASSED, t) for c, t in zip(rough_us, timings, strict=True)]

    def recheck(self, config: Config) -> Trial | None:
        return self._evaluator.recheck(self._case, config)

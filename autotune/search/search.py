"""One whole search: sample the space, time the finalists again, and recheck the winner."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from autotune.contract import Config
from autotune.search import Metric, Sampler
from autotune.search.finalists import choose_winner, pick_finalists
from autotune.search.loop import SAMPLERS, run_trials
from autotune.search.space import Space
from autotune.search.trial import CLEARLY_SLOWER, Timing, Trial
from autotune.search.warm_start import WarmStart


class Objective(Protocol):
    """How a search learns about configs."""

    in_flight: int
    """How many configs it needs waiting, to stay busy while the sampler picks more."""

    def evaluate(
        self, batch: Sequence[Config], likely_next: Sequence[Config], slow_us: float
    ) -> Iterator[Trial]:
        """Check and time each of the batch. One that takes over `slow_us` needs no exact time."""

    def time_side_by_side(self, rough_us: Mapping[Config, float], metric: Metric) -> list[Trial]:
        """Fresh timings of configs that have passed, or the failure of each that now fails."""

    def recheck(self, config: Config) -> Trial | None:
        """The failure, if any, under checks that are too slow for every candidate."""


class Search:
    """Goes on from the `earlier` trials, and tells `listener` of each new one as it ends."""

    def __init__(
        self,
        space: Space,
        warm_start: WarmStart,
        objective: Objective,
        listener: Callable[[Trial], None],
        earlier: Iterable[Trial] = (),
    ) -> None:
        self._space, self._warm_start = space, warm_start
        self._objective, self._listener = objective, listener
        self.trials = {trial.config: trial for trial in earlier if trial.config in space.rows}
        self._checked: set[Config] = set()

    def check_first_to_pass(self) -> None:
        """Run that config again, for an objective that compares the others' bits with its own."""
        self._check([*self._passed()][:1])

    def explore(
        self, sampler: Sampler, budget: int, seed: int, is_late: Callable[[], bool]
    ) -> None:
        """Try configs until there have been `budget` trials, or the space or the time runs out."""
        start = self._warm_start
        proposer = SAMPLERS[sampler](self._space, start.first, budget, seed, start.studies)
        earlier = [*self.trials.values()]
        for trial in run_trials(proposer, self._evaluate, earlier, self._objective.in_flight):
            self._record(trial)
            if is_late():
                break

    def select_winner(self, metric: Metric) -> tuple[Config, dict[Config, Timing]] | None:
        """The winner and the finalists' fresh timings. A finalist that fails gives up its place."""
        incumbents = self._warm_start.incumbents
        self._check([config for config in self._warm_start.required if config not in self.trials])
        while rough_us := pick_finalists(self._passed(), incumbents, metric):
            if not self._check(list(rough_us)):
                continue
            fresh = self._objective.time_side_by_side(rough_us, metric)
            if not self._record_failures(fresh):
                timings = {trial.config: trial.timing for trial in fresh if trial.timing}
                winner = choose_winner(timings, incumbents)
                if not self._record_failures([self._objective.recheck(winner)]):
                    return winner, timings
        return None

    def _check(self, configs: Sequence[Config]) -> bool:
        """Whether all pass in this run. An earlier run's word is not enough for a winner."""
        for trial in self._evaluate([config for config in configs if config not in self._checked]):
            if trial.config not in self.trials or not trial.timing:
                self._record(trial)
        return all(self.trials[config].timing for config in configs)

    def _evaluate(self, batch: Sequence[Config], likely: Sequence[Config] = ()) -> Iterator[Trial]:
        slow_us = CLEARLY_SLOWER * min(self._passed().values(), default=math.inf)
        for trial in self._objective.evaluate(batch, likely, slow_us):
            self._checked.add(trial.config)
            yield trial

    def _record_failures(self, trials: Iterable[Trial | None]) -> bool:
        failures = [trial for trial in trials if trial and not trial.timing]
        for failure in failures:
            self._record(failure)
        return bool(failures)

    def _record(self, trial: Trial) -> None:
        self.trials[trial.config] = trial
        self._listener(trial)

    def _passed(self) -> dict[Config, float]:
        return {config: t.timing.time_us for config, t in self.trials.items() if t.timing}

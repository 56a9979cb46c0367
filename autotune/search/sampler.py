"""Optuna samplers that propose whole configs from a space, in batches, and none twice."""

import abc
import math
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, TPESampler
from optuna.trial import FrozenTrial

from autotune.contract import Config
from autotune.search.prior import Prior, Times
from autotune.search.space import Rows, Space, changes, from_params, to_params

BATCH = 4
"""Early in a study, this many configs are proposed before any of their times is known."""

_LARGEST_BATCH = 16
_LONG_STUDY = 256  # From here on, ranking would cost as much as trying a smaller batch.
_LARGEST_LATE_BATCH = 192

MOST_RANKED = 32
"""A sampler ranks this many configs, a batch and its runners-up, to keep compilers busy."""


class SpaceSampler(BaseSampler):
    """Proposes the configs `first` in order, and then those that a subclass ranks highest."""

    def __init__(
        self,
        space: Space,
        first: Iterable[Config],
        budget: int,
        seed: int,
        studies: Iterable[Times] = (),
    ) -> None:
        self.space, self.budget, self.prior = space, budget, Prior(space, studies)
        self.times: dict[int, float] = {}
        """The time of each row that has been tried, which is infinite for a failure."""
        self._first = [space.rows[config] for config in dict.fromkeys(first)]
        self._seed = seed
        self._taken: set[int] = set()
        self._queue: deque[int] = deque()
        self._runners_up: list[int] = []
        self._proposals: dict[int, Config] = {}
        self._finished = 0

    @abc.abstractmethod
    def rank(self, study: Study, untried: Rows, rng: np.random.Generator) -> Iterable[int]:
        """Some of `untried`, in the order to try them."""

    @property
    def batch_size(self) -> int:
        """Up to a quarter of the trials so far: each batch costs one wait for the compilers."""
        if len(self._taken) >= _LONG_STUDY:
            return min(len(self._taken) // 8, _LARGEST_LATE_BATCH)
        return min(max(len(self._taken) // (4 * BATCH), 1) * BATCH, _LARGEST_BATCH)

    def batch(self, study: Study) -> list[Config]:
        """The configs that the next trials will get; none once the space is used up."""
        if not self._queue:
            self._read(study)
            ranked = self._ranked(study)
            size = self.batch_size
            self._queue, self._runners_up = deque(ranked[:size]), ranked[size:]
        return [self.space.configs[row] for row in self._queue]

    @property
    def runners_up(self) -> list[Config]:
        """The likeliest members of the batches after this one."""
        return [self.space.configs[row] for row in self._runners_up]

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        if not self.batch(study):
            raise LookupError("every config has been proposed")
        row = self._queue.popleft()
        self._taken.add(row)
        self._proposals[trial.number] = self.space.configs[row]

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return self.space.distributions(self._proposals[trial.number].algorithm)

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return to_params(self._proposals[trial.number])

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: object
    ) -> Any:
        raise LookupError(f"{self._proposals[trial.number]} has no parameter {param_name}")

    def _read(self, study: Study) -> None:
        for trial in study.get_trials(deepcopy=False)[self._finished :]:
            if trial.state.is_finished():
                self._finished += trial.number == self._finished
                row = self.space.rows[from_params(trial.params)]
                self._taken.add(row)
                self.times[row] = math.inf if trial.value is None else trial.value

    def _ranked(self, study: Study) -> list[int]:
        first = [row for row in self._first if row not in self._taken]
        if len(first) >= BATCH:
            return first
        if self.times:
            self.space.widen(self.space.configs[min(self.times, key=self.times.__getitem__)])
        untried = np.delete(np.arange(len(self.space)), [*self._taken, *first])
        if not len(untried):
            return first
        # Seeded by the position, so that a study that is resumed does not replay its first draws.
        rng = np.random.default_rng([self._seed, len(self._taken)])
        return [*first, *map(int, self.rank(study, untried, rng))]


class GridSampler(SpaceSampler):
    """Every config, in the order of the space."""

    def rank(self, study: Study, untried: Rows, rng: np.random.Generator) -> Iterable[int]:
        return untried[:MOST_RANKED]


class RandomSampler(SpaceSampler):
    def rank(self, study: Study, untried: Rows, rng: np.random.Generator) -> Iterable[int]:
        order = np.random.default_rng(self._seed).random(len(self.space))
        return untried[np.argsort(order[untried])[:MOST_RANKED]]


class TpeSampler(SpaceSampler):
    """Optuna's TPE. A repeat or an invalid config is moved to the nearest untried one."""

    def rank(self, study: Study, untried: Rows, rng: np.random.Generator) -> Iterable[int]:
        if not (trials := study.get_trials(deepcopy=False)):
            return rng.permutation(untried)[:BATCH]
        tpe = TPESampler(seed=int(rng.integers(2**32)), constant_liar=False)
        suggestions = [
            self._suggest(tpe, study, trials[-1]) for _ in range(min(BATCH, len(untried)))
        ]
        codes, ties = self.space.codes[untried], rng.random(len(untried))
        chosen = []
        for suggestion in self.space.encode(suggestions):
            nearest = np.argmin(changes(codes, suggestion) + ties)
            ties[nearest] = math.inf
            chosen.append(untried[nearest])
        return chosen

    def _suggest(self, tpe: TPESampler, study: Study, trial: FrozenTrial) -> Config:
        algorithms = self.space.distributions(trial.params["algorithm"])["algorithm"]
        algorithm = tpe.sample_independent(study, trial, "algorithm", algorithms)
        params = {"algorithm": algorithm}
        for name, values in self.space.distributions(algorithm).items():
            if name not in params:
                params[name] = tpe.sample_independent(study, trial, name, values)
        return from_params(params)

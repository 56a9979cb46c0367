"""The default sampler, which tries the configs with the lowest confidence bound on their time."""

from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np
from optuna import Study
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

from autotune.search.sampler import MOST_RANKED, SpaceSampler
from autotune.search.space import Rows, changes
from autotune.search.surrogate import (
    Floats,
    Posterior,
    Surrogate,
    is_odd_size,
    standardised,
    thinned,
    with_regrets,
)

_RANDOM_STARTS = 4
_EARLY_TRIALS = 48
_FAR_BEHIND = 5.0
_ODD_SIZE_ODDS = 0.3  # Each value that is no power of two scales a random start's odds by this.
_CAPS = (0.15, 0.75, 0.35, 1.0)
"""Quantiles at which times are capped: a low one tells the best apart, a high one sees trends."""
_BETA = (3.0, 2.0)
"""The standard deviations in the lower confidence bound, at the budget's start and end."""
_MOST_PREDICTED = 2048
_BETA_WITH_PRIOR = {4: 1.0, 16: 2.0, 32: 6.0}
"""By the trials left. A prior finds a good region at once, so spare trials go to doubting it."""
_MOST_DOUBTING_TRIALS = 64
_LOCAL_TRIALS = 12
"""With a prior, so many trials stay near the best: cards often differ in a parameter or two."""
_COST_OF_A_CHANGE = 0.2  # Beta scales this, or a high one would drown it.
_MOST_FROM_PRIOR = 256


_thread_pools = cache(ThreadpoolController)


class ModelSampler(SpaceSampler):
    def rank(self, study: Study, untried: Rows, rng: np.random.Generator) -> Iterable[int]:
        untried = self._worth_trying(untried)
        # Given configs do not count as random starts, or a misleading one would trap the search.
        starting = len(self.times.keys() - self._first) < _RANDOM_STARTS
        if starting or len(set(self.times.values())) < 2:
            favourites = self.prior.favourites(untried)[: _RANDOM_STARTS - 1] if self.prior else []
            return dict.fromkeys([*favourites, *self._random_starts(untried)])
        # The matrices are small, and idle BLAS threads would spin beside compilers and timings.
        with _thread_pools().limit(limits=1, user_api="blas"):
            return self._modelled(untried, rng)

    def _worth_trying(self, untried: Rows) -> Rows:
        """Early in a study, leave out an algorithm that is far behind despite its warm start."""
        if len(self.times) >= _EARLY_TRIALS:
            return untried
        algorithms = self.space.codes[:, 0]
        bests: dict[int, float] = {}
        for row in sorted(self.times, key=self.times.__getitem__):
            bests.setdefault(algorithms[row], self.times[row])
        started = {algorithms[row] for row in self._first if self.times.get(row, np.inf) < np.inf}
        behind = [code for code in started if bests[code] > _FAR_BEHIND * min(bests.values())]
        rest = untried[~np.isin(algorithms[untried], behind)]
        return rest if len(rest) else untried

    def _modelled(self, untried: Rows, rng: np.random.Generator) -> Rows:
        rows, times = self._observations(rng)
        pool = self._pool(untried, rows[0], rng)
        posteriors = [self._posterior(rows, _scores(times, cap), pool) for cap in _CAPS]
        return pool[list(_lowest_bounds(posteriors, self._beta(), self.batch_size))]

    def _posterior(self, rows: Rows, scores: Floats, pool: Rows) -> Posterior:
        """With a prior, the surrogate learns only what the prior's trend leaves unexplained."""
        columns, codes = self.space.columns, self.space.codes
        if not self.prior:
            return Surrogate(columns, codes[rows], scores).posterior(codes[pool])
        tried, untried = (with_regrets(codes[r], self.prior.regrets[r]) for r in (rows, pool))
        trend = self.prior.trend(rows, scores)
        posterior = Surrogate(columns, tried, scores - trend[rows]).posterior(untried)
        posterior.mean += trend[pool]
        if len(self.times) < _LOCAL_TRIALS:
            distances = changes(codes[pool], codes[rows[0]])
            posterior.mean += _COST_OF_A_CHANGE * self._beta() * distances
        return posterior

    def _beta(self) -> float:
        if self.prior and len(self.times) < _MOST_DOUBTING_TRIALS:
            left = self.budget - len(self.times)
            return float(np.interp(left, [*_BETA_WITH_PRIOR], [*_BETA_WITH_PRIOR.values()]))
        return float(np.interp(len(self.times), (0, self.budget), _BETA))

    def _random_starts(self, untried: Rows) -> Rows:
        """Draws that give each algorithm the same chance, and favour powers of two."""
        codes = self.space.codes
        odds = np.ones(len(codes))
        for column, values in zip(self.space.columns, codes.T, strict=True):
            odds[is_odd_size(column.sizes)[values]] *= _ODD_SIZE_ODDS
        odds /= np.bincount(codes[:, 0], odds)[codes[:, 0]]
        order = np.random.default_rng(self._seed).exponential(size=len(codes)) / odds
        return untried[np.argsort(order[untried])[:MOST_RANKED]]

    def _observations(self, rng: np.random.Generator) -> tuple[Rows, Floats]:
        """The rows tried and their times, the best first. A long study is thinned."""
        rows = thinned(np.array(sorted(self.times, key=self.times.__getitem__)), rng)
        return rows, np.array([self.times[row] for row in rows])

    def _pool(self, untried: Rows, best: int, rng: np.random.Generator) -> Rows:
        """The configs to predict: those nearest the best, as many others, and the prior's best."""
        codes = self.space.codes
        distances = changes(codes, codes[best])[untried]
        by_distance = untried[np.argsort(distances + rng.random(len(untried)))]
        near, far = np.split(by_distance, [_MOST_PREDICTED // 2])
        pool = np.append(near, rng.permutation(far)[: _MOST_PREDICTED // 2])
        return np.union1d(pool, self.prior.best(untried, _MOST_FROM_PRIOR)) if self.prior else pool


def _scores(times: Floats, cap: float) -> Floats:
    """Standardised log times, capped at a quantile. A failure is slower than all that passed."""
    logs = np.log(np.maximum(times, np.finfo(float).tiny))
    logs = np.minimum(logs, logs[np.isfinite(logs)].max() + 0.01)
    next_best = logs[logs > logs.min()].min(initial=logs.max())
    return standardised(np.minimum(logs, max(np.quantile(logs, cap), next_best)))


def _lowest_bounds(posteriors: list[Posterior], beta: float, batch: int) -> Iterator[int]:
    """The posteriors pick in turn. A batch's first picks narrow the bounds of similar configs."""
    free = np.ones(len(posteriors[0].mean), bool)
    for turn in range(min(max(MOST_RANKED, batch), len(free))):
        bounds = posteriors[turn % len(posteriors)].lower_confidence_bound(beta)
        pick = int(np.where(free, bounds, np.inf).argmin())
        free[pick] = False
        yield pick
        if turn < min(batch, MOST_RANKED):
            for posterior in posteriors:
                posterior.assume_tried(pick)

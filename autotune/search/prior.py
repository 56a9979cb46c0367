"""What studies of other cards, sizes and dtypes say about the configs of this search."""

from collections.abc import Iterable, Mapping

import numpy as np

from autotune.contract import Config
from autotune.search.space import Rows, Space
from autotune.search.surrogate import Floats, Surrogate, standardised, thinned

Times = Mapping[Config, float]
"""A study's times, in any unit. That of a failure is infinite."""

_SLOW_QUANTILE = 0.8  # Configs behind this are all equally poor.
_EXPECTED_SLOPE = 3.0  # in standard deviations of this search's scores, from best to poor
_RIDGE = 0.3


class Prior:
    """Gives each config a regret in each study, from 0 for its best to 1 for a poor one."""

    def __init__(self, space: Space, studies: Iterable[Times]) -> None:
        self._space = space
        known = (_within_axes(space, times) for times in studies)
        self._studies = [_Study(space, times) for times in known if len(set(times.values())) > 1]
        self._regrets = np.empty((0, len(self._studies)))

    def __bool__(self) -> bool:
        return bool(self._studies)

    @property
    def regrets(self) -> Floats:
        """A row for each config of the space, which may have grown, and a column for each study."""
        if len(added := np.arange(len(self._regrets), len(self._space))):
            columns = [study.regrets(added) for study in self._studies]
            self._regrets = np.vstack([self._regrets, np.column_stack(columns)])
        return self._regrets

    def best(self, rows: Rows, count: int) -> Rows:
        """Those of `rows` with the least mean regret."""
        return rows[np.argsort(self.regrets[rows].mean(axis=1), kind="stable")[:count]]

    def favourites(self, rows: Rows) -> list[int]:
        """The best of `rows` over all studies, and then the best in each."""
        return [*dict.fromkeys([*self.best(rows, 1), *rows[self.regrets[rows].argmin(axis=0)]])]

    def trend(self, tried: Rows, scores: Floats) -> Floats:
        """Every config's score, as far as the studies explain the standardised `scores` so far.

        A study that this search contradicts gets no weight.
        """
        regrets, count = self.regrets - self.regrets[tried].mean(axis=0), len(self._studies)
        seen, expected = regrets[tried], np.full(count, _EXPECTED_SLOPE / count)
        gram = seen.T @ seen + _RIDGE * np.eye(count)
        slopes = expected + np.linalg.solve(gram, seen.T @ (scores - seen @ expected))
        return np.asarray(regrets @ np.maximum(slopes, 0))


class _Study:
    def __init__(self, space: Space, times: Times) -> None:
        self._space = space
        values = np.maximum(list(times.values()), np.finfo(float).tiny)
        regrets = 1 - values.min() / values
        slow = max(np.quantile(regrets, _SLOW_QUANTILE), regrets[regrets > 0].min(initial=1))
        self._measured = dict(zip(times, np.minimum(regrets / slow, 1).tolist(), strict=True))

    def regrets(self, rows: Rows) -> Floats:
        """As measured, or else as a surrogate of the study predicts."""
        regrets = np.array([self._measured.get(self._space.configs[row], np.nan) for row in rows])
        if (missing := np.isnan(regrets)).any():
            regrets[missing] = self._predicted(rows[missing])
        return regrets

    def _predicted(self, rows: Rows) -> Floats:
        ranked = sorted(self._measured, key=self._measured.__getitem__)
        configs = [ranked[n] for n in thinned(np.arange(len(ranked)), np.random.default_rng(0))]
        known = np.array([self._measured[config] for config in configs])
        surrogate = Surrogate(self._space.columns, self._space.encode(configs), standardised(known))
        scores = surrogate.posterior(self._space.codes[rows]).mean
        # A guess must not outrank the configs that were measured to be the best.
        return np.asarray(np.clip(known.mean() + known.std() * scores, 0.01, 1))


def _within_axes(space: Space, times: Times) -> dict[Config, float]:
    """A study may predate a change to the space. Its configs need not be valid here."""
    return {config: time for config, time in times.items() if space.spans(config)}

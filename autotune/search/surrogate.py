"""A Gaussian process over configs, which learns from the trials what makes two of them alike.

The covariance of two configs is `exp(-Σ weight × distance)`. A parameter has up to three distances:
whether its values differ, how far apart they are on a log scale, and whether only one is a power of
two. A prior study adds one: how far apart the two configs' regrets are in it.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from autotune.search.space import Column, Rows

Codes = NDArray[np.int32]
Floats = NDArray[np.floating]

# Each weight's prior is log-normal with this median, and a spread of a factor of e.
_OTHER_ALGORITHM = 1.0
_OTHER_CHOICE = 0.15
_OTHER_SIZE = 0.04
_WHOLE_RANGE = 0.3
_POWER_OF_TWO = 0.2
_WHOLE_REGRET = 0.5
_SIGNAL = 1.0
_NOISE = 0.02

_OFFSET = 1.0  # This is the variance of the unknown mean.
_JITTER = 1e-3
_FIT_STEPS = 8
_MOST_OBSERVATIONS = 160
_REGRETS = np.linspace(0, 1, 101, dtype=np.float32)  # A regret's code is its index here.


@dataclass(frozen=True)
class _Distance:
    column: int
    prior: float
    positions: NDArray[np.float32] | None = None
    """Where each value lies on a line. Without them, all values are equally far apart."""

    def between(self, ours: Codes, theirs: Codes) -> NDArray[np.float32]:
        if self.positions is None:
            return np.not_equal.outer(ours, theirs).astype(np.float32)
        return np.square(np.subtract.outer(self.positions[ours], self.positions[theirs]))


class Surrogate:
    """Fits the weights to the standardised `scores` of the configs `tried`.

    A config has a code for each of `columns`, and then any that `with_regrets` has added.
    """

    def __init__(self, columns: Sequence[Column], tried: Codes, scores: Floats) -> None:
        self._distances = [term for index, c in enumerate(columns) for term in _distances(index, c)]
        studies = range(len(columns), tried.shape[1])
        self._distances += [_Distance(index, _WHOLE_REGRET, _REGRETS) for index in studies]
        self._tried = tried
        self._scores = scores
        *self._weights, self._signal, self._noise = map(float, self._fit())

    def posterior(self, candidates: Codes) -> "Posterior":
        observed = self.covariance(self._tried, self._tried) + self.noise * np.eye(len(self._tried))
        whiten = np.linalg.inv(np.linalg.cholesky(observed)).T.astype(np.float32)
        explained = self.covariance(candidates, self._tried) @ whiten
        mean = explained @ (self._scores @ whiten)
        variance = self._signal + _OFFSET - np.square(explained).sum(axis=1)
        return Posterior(self, candidates, explained, mean, variance)

    @property
    def noise(self) -> float:
        return self._noise + _JITTER

    def covariance(self, ours: Codes, theirs: Codes) -> Floats:
        distance = np.zeros((len(ours), len(theirs)), np.float32)
        weighted = zip(self._distances, self._weights, strict=True)
        for column, distances in itertools.groupby(weighted, lambda pair: pair[0].column):
            # A column has few values as a rule, so each is compared once and then looked up.
            rows = ours[:, column]
            values = np.arange(rows.max() + 1, dtype=np.int32)
            if len(values) > len(rows):
                values, rows = rows, np.arange(len(rows), dtype=np.int32)
            table = np.add.reduce(
                [w * term.between(values, theirs[:, column]) for term, w in distances]
            )
            distance += table.take(rows, axis=0)
        return self._signal * np.exp(-distance) + _OFFSET

    def _fit(self) -> Floats:
        """The most probable weights, signal and noise, by resilient gradient ascent on the logs."""
        count = len(self._tried)
        codes = self._tried.T
        distances = np.array(
            [g.between(codes[g.column], codes[g.column]) for g in self._distances], float
        )
        distances = distances.reshape(len(self._distances), count * count)
        prior = np.log([*(term.prior for term in self._distances), _SIGNAL, _NOISE])
        logs, steps, last = prior.copy(), np.full_like(prior, 0.5), np.zeros_like(prior)
        for _ in range(_FIT_STEPS):
            values = np.exp(logs)
            weights, signal, noise = values[:-2], values[-2], values[-1]
            alike = signal * np.exp(-weights @ distances).reshape(count, count)
            precision = np.linalg.inv(alike + _OFFSET + (noise + _JITTER) * np.eye(count))
            residual = precision @ self._scores
            gradient = (np.outer(residual, residual) - precision) / 2  # d likelihood / d covariance
            shared = (gradient * alike).ravel()
            likelihood = np.append(
                -weights * (distances @ shared), [shared.sum(), noise * gradient.trace()]
            )
            direction = np.sign(likelihood - (logs - prior))
            steps *= np.select([direction * last > 0, direction * last < 0], [1.2, 0.5], 1.0)
            logs += steps * direction
            last = direction
        return np.exp(logs)


@dataclass
class Posterior:
    """What the surrogate expects of each of some candidates."""

    surrogate: Surrogate
    candidates: Codes
    explained: Floats
    mean: Floats
    variance: Floats

    def lower_confidence_bound(self, beta: float) -> Floats:
        return self.mean - beta * np.sqrt(np.maximum(self.variance, 0))

    def assume_tried(self, index: int) -> None:
        """Shrink the variances as trying a candidate will, whatever its time turns out to be."""
        prior = self.surrogate.covariance(self.candidates, self.candidates[[index]])[:, 0]
        shared = prior - self.explained @ self.explained[index]
        shared /= np.sqrt(max(self.variance[index], 0) + self.surrogate.noise)
        self.explained = np.column_stack([self.explained, shared])
        self.variance = self.variance - np.square(shared)


def with_regrets(codes: Codes, regrets: Floats) -> Codes:
    """Each config's codes, followed by a code for its regret in each study."""
    return np.column_stack([codes, np.rint(regrets * (len(_REGRETS) - 1)).astype(np.int32)])


def standardised(scores: Floats) -> Floats:
    return np.asarray((scores - scores.mean()) / (scores.std() or 1.0))


def thinned(ranked: Rows, rng: np.random.Generator) -> Rows:
    """As many of a long study's rows as a fit takes: the best, and a sample of the rest."""
    best, rest = np.split(ranked, [_MOST_OBSERVATIONS // 2])
    return np.append(best, rng.permutation(rest)[: _MOST_OBSERVATIONS // 2])


def is_odd_size(sizes: Floats) -> NDArray[np.bool_]:
    """Which numbers are whole, and neither zero nor a power of two."""
    return np.array([s > 0 and s.is_integer() and int(s).bit_count() > 1 for s in sizes.tolist()])


def _distances(index: int, column: Column) -> Iterator[_Distance]:
    sizes = column.sizes
    numbers = sizes[~np.isnan(sizes)]
    if len(numbers) > 2:
        yield _Distance(index, _OTHER_SIZE)
        logs = np.log(sizes) if numbers.min() > 0 else np.log1p(sizes - numbers.min())
        scaled = (logs - np.nanmin(logs)) / (np.nanmax(logs) - np.nanmin(logs) or 1.0)
        yield _Distance(index, _WHOLE_RANGE, np.nan_to_num(scaled, nan=0.5).astype(np.float32))
        if (odd := is_odd_size(sizes)).any():
            yield _Distance(index, _POWER_OF_TWO, odd.astype(np.float32))
    elif len(sizes) > 1:
        yield _Distance(index, _OTHER_ALGORITHM if column.name == "algorithm" else _OTHER_CHOICE)

"""A Gaussian process over configs, which learns from the trials what makes two of them alike.

The covariance of two configs is `exp(-Σ weight × gap)`. A parameter has up to three gaps: whether
its values differ, how far apart they are on a log scale, and whether only one is a power of two.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from autotune.search.space import Column

Codes = NDArray[np.int32]
Floats = NDArray[np.floating]

# Each weight's prior is log-normal with this median, and a spread of a factor of e.
_OTHER_ALGORITHM = 1.0
_OTHER_CHOICE = 0.15
_OTHER_SIZE = 0.04
_WHOLE_RANGE = 0.3
_POWER_OF_TWO = 0.2
_SIGNAL = 1.0
_NOISE = 0.02

_OFFSET = 1.0  # the variance of the unknown mean
_JITTER = 1e-3
_FIT_STEPS = 8


@dataclass(frozen=True)
class _Gap:
    column: int
    prior: float
    positions: NDArray[np.float32] | None = None
    """Where each value lies on a line. Without them, all values are equally far apart."""

    def between(self, ours: Codes, theirs: Codes) -> NDArray[np.float32]:
        if self.positions is None:
            return np.not_equal.outer(ours, theirs).astype(np.float32)
        return np.square(np.subtract.outer(self.positions[ours], self.positions[theirs]))


class Surrogate:
    """Fits the weights to the `scores` of the configs `tried`, which are standardised first."""

    def __init__(self, columns: Sequence[Column], tried: Codes, scores: Floats) -> None:
        self._gaps = [gap for index, c in enumerate(columns) for gap in _gaps(index, c)]
        self._tried = tried
        self._scores = (scores - scores.mean()) / (scores.std() or 1.0)
        *self._weights, self._signal, self._noise = map(float, self._fit())

    def forecast(self, candidates: Codes) -> "Posterior":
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
        weighted = zip(self._gaps, self._weights, strict=True)
        for column, gaps in itertools.groupby(weighted, lambda pair: pair[0].column):
            # A column has few values as a rule, so each is compared once and then looked up.
            rows = ours[:, column]
            values = np.arange(rows.max() + 1, dtype=np.int32)
            if len(values) > len(rows):
                values, rows = rows, np.arange(len(rows), dtype=np.int32)
            table = np.add.reduce([w * gap.between(values, theirs[:, column]) for gap, w in gaps])
            distance += table.take(rows, axis=0)
        return self._signal * np.exp(-distance) + _OFFSET

    def _fit(self) -> Floats:
        """The most probable weights, signal and noise, by resilient gradient ascent on the logs."""
        count = len(self._tried)
        codes = self._tried.T
        gaps = np.array([g.between(codes[g.column], codes[g.column]) for g in self._gaps], float)
        gaps = gaps.reshape(len(self._gaps), count * count)
        prior = np.log([*(gap.prior for gap in self._gaps), _SIGNAL, _NOISE])
        logs, steps, last = prior.copy(), np.full_like(prior, 0.5), np.zeros_like(prior)
        for _ in range(_FIT_STEPS):
            values = np.exp(logs)
            weights, signal, noise = values[:-2], values[-2], values[-1]
            alike = signal * np.exp(-weights @ gaps).reshape(count, count)
            precision = np.linalg.inv(alike + _OFFSET + (noise + _JITTER) * np.eye(count))
            residual = precision @ self._scores
            pull = (np.outer(residual, residual) - precision) / 2  # d likelihood / d covariance
            shared = (pull * alike).ravel()
            likelihood = np.append(-weights * (gaps @ shared), [shared.sum(), noise * pull.trace()])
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

    def optimistic(self, deviations: float) -> Floats:
        return self.mean - deviations * np.sqrt(np.maximum(self.variance, 0))

    def assume_tried(self, index: int) -> None:
        """Take away the doubt that trying a candidate will, whatever its time turns out to be."""
        prior = self.surrogate.covariance(self.candidates, self.candidates[[index]])[:, 0]
        shared = prior - self.explained @ self.explained[index]
        shared /= np.sqrt(max(self.variance[index], 0) + self.surrogate.noise)
        self.explained = np.column_stack([self.explained, shared])
        self.variance = self.variance - np.square(shared)


def is_odd_size(sizes: Floats) -> NDArray[np.bool_]:
    """Which numbers are whole, and neither zero nor a power of two."""
    return np.array([s > 0 and s.is_integer() and int(s).bit_count() > 1 for s in sizes.tolist()])


def _gaps(index: int, column: Column) -> Iterator[_Gap]:
    sizes = column.sizes
    numbers = sizes[~np.isnan(sizes)]
    if len(numbers) > 2:
        yield _Gap(index, _OTHER_SIZE)
        logs = np.log(sizes) if numbers.min() > 0 else np.log1p(sizes - numbers.min())
        scaled = (logs - np.nanmin(logs)) / (np.nanmax(logs) - np.nanmin(logs) or 1.0)
        yield _Gap(index, _WHOLE_RANGE, np.nan_to_num(scaled, nan=0.5).astype(np.float32))
        if (odd := is_odd_size(sizes)).any():
            yield _Gap(index, _POWER_OF_TWO, odd.astype(np.float32))
    elif len(sizes) > 1:
        yield _Gap(index, _OTHER_ALGORITHM if column.name == "algorithm" else _OTHER_CHOICE)

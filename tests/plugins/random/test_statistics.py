"""Each statistic gives a p-value. It must pass our sample, and fail a slightly spoilt copy."""

import math

import numpy as np
import pytest
from scipy import stats

from autotune.plugins.random import Generator

SIZE = 2**18
SIGNIFICANCE = 1e-4


def two_sided(z):
    return 2 * stats.norm.sf(abs(z))


def moment(law, order):
    def p_value(x):
        variance = law.moment(2 * order) - law.moment(order) ** 2
        return two_sided((np.mean(x**order) - law.moment(order)) / math.sqrt(variance / x.size))

    return p_value


def kolmogorov_smirnov(law):
    return lambda x: stats.ks_1samp(x, law.cdf, method="asymp").pvalue


def runs(x):
    """Wald and Wolfowitz's count of runs above and below the mean."""
    above = x > x.mean()
    mean = 2 * above.sum() * (~above).sum() / x.size + 1
    count = 1 + np.count_nonzero(above[1:] != above[:-1])
    return two_sided((count - mean) / math.sqrt((mean - 1) * (mean - 2) / (x.size - 1)))


def sticky(x):
    x = x.copy()
    x[1::40] = x[:-1:40]
    return x


def uncorrelated(x, y):
    return two_sided(np.corrcoef(x, y)[0, 1] * math.sqrt(x.size))


UNIFORM, NORMAL, COIN = stats.uniform(), stats.norm(), stats.bernoulli(0.45)
DRAWS = {
    "uniform": lambda generator, dtype: generator.uniform(size=SIZE, dtype=dtype),
    "normal": lambda generator, dtype: generator.normal(size=SIZE, dtype=dtype),
    "bernoulli": lambda generator, dtype: generator.bernoulli(0.45, SIZE, dtype),
}
STATISTICS = {
    "uniform": {
        "Kolmogorov-Smirnov": (kolmogorov_smirnov(UNIFORM), lambda x: x**1.03),
        "mean": (moment(UNIFORM, 1), lambda x: x + 0.005),
        "second moment": (moment(UNIFORM, 2), lambda x: x * 1.01),
        "runs": (runs, sticky),
    },
    "normal": {
        "Kolmogorov-Smirnov": (kolmogorov_smirnov(NORMAL), lambda x: x * 1.03),
        "mean": (moment(NORMAL, 1), lambda x: x + 0.02),
        "variance": (moment(NORMAL, 2), lambda x: x * 1.02),
        "skew": (moment(NORMAL, 3), lambda x: x + 0.02 * (x**2 - 1)),
        "kurtosis": (moment(NORMAL, 4), lambda x: x.clip(-2.7, 2.7)),
        "runs": (runs, sticky),
    },
    "bernoulli": {
        "mean": (moment(COIN, 1), lambda x: np.where(np.arange(x.size) % 50, x, 1)),
        "runs": (runs, sticky),
    },
}


@pytest.fixture
def sample(backend, arrays):
    def draw(name, dtype="float32", seed=2024, stream=0):
        return arrays.get(DRAWS[name](Generator(seed, stream, backend.name), dtype)).astype(float)

    return draw


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
@pytest.mark.parametrize("name", DRAWS)
def test_distribution(sample, name, dtype):
    x = sample(name, dtype)
    for label, (p_value, spoil) in STATISTICS[name].items():
        assert p_value(x) > SIGNIFICANCE > p_value(spoil(x)), label


@pytest.mark.parametrize("cut", [3, 4, 4.5])
def test_normal_tails(backend, arrays, cut):
    def p_value(x):
        beyond = int(np.count_nonzero(abs(x) > cut))
        return stats.binomtest(beyond, x.size, two_sided(cut)).pvalue

    x = arrays.get(Generator(2024, device=backend.name).normal(size=2**22))
    assert p_value(x) > SIGNIFICANCE > p_value(x.clip(-cut, cut))


@pytest.mark.parametrize("name", DRAWS)
@pytest.mark.parametrize("neighbour", [{"seed": 2025}, {"seed": 2024 + 2**32}, {"stream": 1}])
def test_neighbouring_generators_are_uncorrelated(sample, name, neighbour):
    x, y = sample(name), sample(name, **neighbour)
    assert uncorrelated(x, y) > SIGNIFICANCE > uncorrelated(x, y + 0.02 * x)


@pytest.mark.parametrize("power", [1, 2])
def test_the_two_normals_of_a_pair_are_independent(sample, power):
    x, y = sample("normal").reshape(-1, 2).T ** power
    assert uncorrelated(x, y) > SIGNIFICANCE > uncorrelated(x, y + 0.03 * x)

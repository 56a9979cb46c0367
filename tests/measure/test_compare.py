import numpy as np
import pytest

from autotune.measure.buffers import uploaded
from autotune.measure.compare import Comparer


def verdict(backend, actual, expected, **bounds):
    memories = uploaded(backend, actual), uploaded(backend, expected)
    return Comparer(backend).compare(*memories, (actual.dtype.name, expected.dtype.name), **bounds)


@pytest.mark.parametrize(
    ("actual", "expected", "passes"),
    [
        (100.9, 100, True),
        (101.2, 100, False),
        (0.09, 0, True),
        (0.11, 0, False),
        (np.nan, np.nan, True),
        (np.nan, 1, False),
        (1, np.nan, False),
        (np.inf, np.inf, True),
        (-np.inf, np.inf, False),
        (3e38, np.inf, False),
        (np.inf, 3e38, False),
    ],
)
def test_one_element(backend, actual, expected, passes):
    found = verdict(
        backend, np.float32([actual]), np.float32([expected]), relative=0.01, absolute=0.1
    )
    assert found.bad == (not passes)


def test_the_first_bad_index_and_the_count(backend):
    expected = np.arange(1_000_003, dtype=np.int64) + 2**60  # too large to compare as doubles
    actual = expected.copy()
    actual[[700_001, 1_000_002]] += 1
    found = verdict(backend, actual, expected)
    assert (found.first_bad, found.bad) == (700_001, 2)


def test_the_error_is_relative_l2(backend):
    found = verdict(backend, np.float32([3, 4.5]), np.float32([3, 4]), absolute=1)
    assert found.error == pytest.approx(0.1)


def test_the_digest_sees_order_and_the_sign_of_zero(backend):
    rows = np.float32([[0, 1], [1, 0], [-0.0, 1], [0, 1]])
    digests = [verdict(backend, row, row).digest for row in rows]
    assert len(set(digests)) == 3
    assert digests[0] == digests[3]

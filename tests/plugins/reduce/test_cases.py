"""Sizes at the extremes, and calls that are refused."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from autotune.plugins import reduce
from autotune.plugins.reduce.problems import Max

MATRIX = np.ones((3, 5), np.float32)


def test_a_vector_reduces_to_no_axes_and_may_fill_out(arrays):
    x = arrays.put(np.array([1, 7, 7, -2], np.float32))
    value, index = reduce.max(x, 0, return_indices=True)
    assert (value.shape, float(value), int(index), index.dtype) == ((), 7, 1, np.int32)
    assert reduce.sum(x, -1, out=value) is value
    assert float(value) == 13


def test_halves_are_added_in_float32(arrays):
    x = np.array([60_000] * 3000 + [-60_000] * 2999, np.float16)
    assert float(reduce.sum(arrays.put(x), 0)) == 60_000


def test_empty_arrays_give_zeros_or_nothing(arrays):
    x = arrays.put(np.ones((3, 0, 4), np.float32))
    assert_array_equal(arrays.get(reduce.sum(x, 1)), np.zeros((3, 4)))
    assert_array_equal(arrays.get(reduce.sum(arrays.put(MATRIX[:, :0].copy()), 1)), np.zeros(3))
    assert reduce.max(x, 0).shape == (0, 4)
    assert reduce.topk(x, 2)[1].shape == (3, 0, 2)
    assert reduce.topk(arrays.put(MATRIX), 0)[0].shape == (3, 0)


@pytest.mark.huge
def test_the_end_of_a_tensor_above_two_to_the_31(gpu):
    x = pytest.importorskip("cupy").zeros((2**19 + 1, 4096), np.float16)
    x[-1, 4000], x[-1, 17], x[0, 0] = 5, 3, 1
    assert reduce.topk(x, 3)[1][-1].tolist() == [4000, 17, 0]
    assert reduce.topk(x, 2, axis=0)[1][:, 17].tolist() == [2**19, 0]
    assert int(reduce.max(x, 0, return_indices=True)[1][4000]) == 2**19
    assert float(reduce.sum(x, 1)[-1]) == 8
    assert float(reduce.sum(x.reshape(-1), 0)) == 9
    assert float(reduce.max(x.reshape(-1, 1), 1)[-96]) == 5


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: reduce.sum(MATRIX, 2), ValueError, r"axis 2 is out of range for shape \(3, 5\)"),
        (lambda: reduce.sum(MATRIX, (0, 1)), TypeError, "axis must be an int"),
        (lambda: reduce.sum(MATRIX, None), TypeError, "axis must be an int"),
        (lambda: reduce.sum(MATRIX.astype(np.int32), 0), TypeError, "not int32"),
        (lambda: reduce.min(MATRIX[:0], 0), ValueError, "has no element to pick"),
        (lambda: reduce.topk(MATRIX, 6), ValueError, "k must be from 0 to the axis's length, 5"),
        (lambda: reduce.topk(MATRIX, -1), ValueError, "k must be from 0"),
        (lambda: reduce.topk(MATRIX, 2.0), TypeError, "k must be an int"),
        (lambda: reduce.topk(np.ones(5000), 2049), ValueError, "k must be at most 2048"),
        (lambda: Max(shape=(2**31,), return_indices=True), ValueError, "too long for int32"),
    ],
)
def test_a_bad_call_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()

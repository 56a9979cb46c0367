"""Seeded problems, with PyTorch in float64 as the second opinion on the reference and kernels."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from autotune import FLOATS, numpy_dtype
from autotune.plugins import reduce
from autotune.plugins.reduce import ops
from autotune.plugins.reduce.problems import TopK

torch = pytest.importorskip("torch")

ROUNDING = {"float64": 1e-12, "float32": 1e-5, "float16": 2**-10, "bfloat16": 2**-7}
SPECIAL = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]


@st.composite
def inputs(draw, special=True):
    """An array and an axis. Its values are noise, or few and tied, with some that are special."""
    others = draw(st.lists(st.sampled_from([3, 1, 8]), max_size=2))
    axis = draw(st.integers(0, len(others)))
    shape = (*others[:axis], draw(st.sampled_from([37, 1, 5, 300, 4095])), *others[axis:])
    rng = np.random.default_rng(draw(st.integers(0, 9)))
    x = rng.standard_normal(shape) if draw(st.booleans()) else rng.integers(-2, 3, shape) / 2
    if special:
        rare = rng.random(shape) < draw(st.sampled_from([0.002, 0, 0.9]))
        x = np.where(rare, rng.choice(SPECIAL, shape), x)
    axis -= draw(st.sampled_from([0, len(shape)]))
    return x.astype(numpy_dtype(draw(st.sampled_from(FLOATS)))), axis


def wide(x):
    return torch.from_numpy(x.astype(np.float64))


def put(arrays, x):
    assume(x.dtype.name != "bfloat16" or arrays.module is np)
    return arrays.put(x)


def sorted_in_pytorch(x, k, axis, largest):
    """A stable sort says which of a tie comes first, which top-k leaves open."""
    values, indices = wide(x).sort(dim=axis, descending=largest, stable=True)
    assert_array_equal(values.narrow(axis, 0, k), wide(x).topk(k, axis, largest).values)
    return values.narrow(axis, 0, k), indices.narrow(axis, 0, k)


@settings(max_examples=12)
@given(inputs(special=False))
def test_sums_are_pytorchs(arrays, given):
    x, axis = given
    rounding, got = ROUNDING[x.dtype.name], arrays.get(reduce.sum(put(arrays, x), axis))
    assert got.dtype == x.dtype
    assert_allclose(wide(got), wide(x).sum(axis), rounding, 10 * min(rounding, 1e-5))


@pytest.mark.parametrize("name", ["max", "min"])
@settings(max_examples=12)
@given(inputs())
def test_extremes_are_pytorchs(arrays, name, given):
    x, axis = given
    wanted, function = getattr(wide(x), name)(axis), getattr(reduce, name)
    values, indices = map(arrays.get, function(put(arrays, x), axis, return_indices=True))
    assert_array_equal(wide(values), wanted.values)
    assert_array_equal(indices, wanted.indices)
    if x.dtype == np.float32:
        assert_array_equal(arrays.get(function(arrays.put(x), axis)), wanted.values)


@settings(max_examples=16)
@given(inputs(), st.sampled_from([5, 1, 40, 300]), st.booleans())
def test_top_k_is_pytorchs(arrays, given, k, largest):
    x, axis = given
    k = min(k, x.shape[axis])
    values, indices = map(arrays.get, reduce.topk(put(arrays, x), k, axis, largest))
    wanted_values, wanted_indices = sorted_in_pytorch(x, k, axis, largest)
    assert_array_equal(indices, wanted_indices)
    assert_array_equal(wide(values), wanted_values)


@settings(max_examples=100)
@given(inputs(), st.sampled_from([5, 1, 40, 300]), st.booleans())
def test_the_reference_of_top_k_is_pytorchs(given, k, largest):
    x, axis = given
    k = min(k, x.shape[axis])
    problem = TopK(shape=x.shape, axis=axis, dtype=x.dtype.name, k=k, largest=largest)
    assert_array_equal(ops.TOPK.reference(problem, x)[1], sorted_in_pytorch(x, k, axis, largest)[1])

"""Inputs that have broken other pooling libraries, each with its right answer."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from autotune import numpy_dtype
from autotune.plugins import pool


def row(*values):
    return np.array(values, np.float32).reshape(1, 1, -1, 1)


def test_ceil_mode_drops_a_window_that_starts_past_the_input(arrays):
    square, oblong = (np.arange(h * w, dtype="f4").reshape(1, h, w, 1) for h, w in [(5, 5), (6, 7)])
    y = arrays.get(pool.max_pool2d(arrays.put(square), 2, 2, 1, ceil_mode=True))
    assert_array_equal(y, square[:, ::2, ::2])
    y = arrays.get(pool.avg_pool2d(arrays.put(oblong), 1, 2, ceil_mode=True))
    assert y.shape == (1, 3, 4, 1)
    assert_array_equal(y, oblong[:, ::2, ::2])


@pytest.mark.parametrize("count_include_pad", [True, False])
def test_an_overhang_never_counts(arrays, count_include_pad):
    window = {"kernel_size": (1, 2), "ceil_mode": True, "count_include_pad": count_include_pad}
    y = pool.avg_pool2d(arrays.put(row(1, 2, 3, 4, 5)), **window)
    assert_array_equal(arrays.get(y), row(1.5, 3.5, 5))
    grad_x = pool.avg_pool2d_backward(arrays.put(row(1, 1, 1)), (1, 5), **window)
    assert_array_equal(arrays.get(grad_x), row(0.5, 0.5, 0.5, 0.5, 1))


def test_the_last_nan_wins(arrays):
    x = np.array([[1, np.nan], [np.nan, 6]], np.float32).reshape(1, 2, 2, 1)
    y, indices = map(arrays.get, pool.max_pool2d(arrays.put(x), 2, return_indices=True))
    assert np.isnan(y.item())
    assert indices.item() == 2


@pytest.mark.parametrize("fill", [-np.inf, 1.0])
def test_the_first_tie_wins_and_takes_the_whole_gradient(arrays, fill):
    x = arrays.put(np.full((1, 4, 4, 19), fill, np.float32))
    y, indices = pool.max_pool2d(x, 2, 2, return_indices=True)
    assert (arrays.get(y) == fill).all()
    assert (arrays.get(indices).reshape(4, 19).T == [0, 2, 8, 10]).all()
    ones = arrays.put(np.ones(y.shape, np.float32))
    grad_x = arrays.get(pool.max_pool2d_backward(ones, indices, 4, 2, 2))
    assert (np.isin(range(16), [0, 2, 8, 10]) == grad_x.reshape(16, 19).T).all()


def test_padding_never_wins_even_against_minus_infinity(arrays):
    x = arrays.put(np.full((1, 5, 1), -np.inf, np.float32))
    _, indices = pool.max_pool1d(x, 3, 1, 1, 2, return_indices=True)
    assert arrays.get(indices).ravel().tolist() == [1, 0, 1]


def test_adaptive_windows_may_outnumber_the_inputs(arrays):
    y = pool.adaptive_avg_pool2d(arrays.put(row(0, 1, 2)), (1, 5))
    assert_array_equal(arrays.get(y), row(0, 0.5, 1, 1.5, 2))


def test_adaptive_bounds_do_not_overflow(arrays):
    x = np.arange(50_000, dtype=np.float32)
    y = pool.adaptive_avg_pool2d(arrays.put(row(*x)), (1, 49_999))
    assert_array_equal(arrays.get(y).ravel(), x[:-1] + 0.5)
    grad_x = pool.adaptive_avg_pool2d_backward(arrays.put(np.ones(y.shape, "f4")), (1, 50_000))
    assert arrays.get(grad_x).ravel().tolist() == [0.5, *[1] * 49_998, 0.5]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_are_summed_in_float32(arrays, dtype):
    ones = arrays.put(np.ones((1, 64, 64, 1), numpy_dtype(dtype)))
    assert float(arrays.get(pool.adaptive_avg_pool2d(ones, 1)).item()) == 1
    assert float(arrays.get(pool.adaptive_avg_pool2d_backward(ones, 1)).item()) == 4096


@pytest.mark.parametrize("long_axis", range(4))
def test_any_axis_may_exceed_a_grid_dimension(arrays, long_axis):
    shape = [65_537 if axis == long_axis else 3 for axis in range(4)]
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    y, indices = pool.max_pool2d(arrays.put(x), 2, 1, return_indices=True)
    corners = x[:, :-1, :-1], x[:, :-1, 1:], x[:, 1:, :-1], x[:, 1:, 1:]
    assert_array_equal(arrays.get(y), np.max(corners, axis=0))
    ones = arrays.put(np.ones(y.shape, np.float32))
    grad_x = arrays.get(pool.max_pool2d_backward(ones, indices, shape[1:3], 2, 1))
    assert (grad_x.sum((1, 2)) == y.shape[1] * y.shape[2]).all()


@pytest.mark.huge
def test_the_last_image_of_a_tensor_above_two_to_the_31(arrays):
    shape = (2049, 64, 64, 256)
    last = np.random.default_rng(0).standard_normal((1, *shape[1:])).astype(np.float16)
    x = arrays.module.zeros(shape, np.float16)  # untouched pages cost the host no memory
    assert x.size > 2**31
    x[-1:] = arrays.put(last)
    y, indices = pool.max_pool2d(x, 2, 16, return_indices=True)
    alone, alone_indices = pool.max_pool2d(arrays.put(last), 2, 16, return_indices=True)
    assert_array_equal(arrays.get(y[-1:]), arrays.get(alone))
    assert_array_equal(arrays.get(indices[-1:]), arrays.get(alone_indices))
    if arrays.module is not np:  # on the host, writing 4 GB takes too long for a test
        grad_x = pool.max_pool2d_backward(y, indices, 64, 2, 16)
        grad_alone = pool.max_pool2d_backward(alone, alone_indices, 64, 2, 16)
        assert_array_equal(arrays.get(grad_x[-1:]), arrays.get(grad_alone))


def test_an_empty_batch_gives_an_empty_result(arrays):
    assert pool.avg_pool2d(arrays.put(np.ones((0, 4, 6, 3), "f4")), 2).shape == (0, 2, 3, 3)


def test_numpy_options_with_equal_bytes_are_different_calls():
    x = np.ones((1, 2, 2, 1), np.float32)
    means = [pool.avg_pool2d(x, 2, divisor_override=d).item() for d in (np.int8(-1), np.uint8(255))]
    assert means == pytest.approx([-4, 4 / 255])


X = np.ones((1, 4, 4, 2), np.float32)
GRAD, INDICES = np.ones((1, 2, 2, 2), np.float32), np.zeros((1, 2, 2, 2), np.int32)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: pool.max_pool2d(X[:, :1, :1], 2, 1, 1, 2), ValueError, "no tap inside"),
        (lambda: pool.max_pool2d(X, 3, 1, 2), ValueError, "padding must be at most half"),
        (lambda: pool.max_pool2d(X, 5), ValueError, "kernel_size 5 .* is larger"),
        (lambda: pool.max_pool2d(X, 0), ValueError, "kernel_size must be from 1"),
        (lambda: pool.max_pool2d(X, 2, 0), ValueError, "stride must be from 1"),
        (lambda: pool.max_pool2d(X, 2, dilation=0), ValueError, "dilation must be from 1"),
        (lambda: pool.max_pool2d(X, 2, padding=-1), ValueError, "padding must be from 0"),
        (lambda: pool.max_pool2d(X, (2, 2, 2)), ValueError, "kernel_size must be one int or 2"),
        (lambda: pool.max_pool2d(X, 2.5), TypeError, "kernel_size must be an int"),
        (lambda: pool.max_pool2d(X, "2"), TypeError, "kernel_size must be an int"),
        (lambda: pool.max_pool2d(X[0], 2), ValueError, r"x must have shape \(batch, height"),
        (lambda: pool.max_pool2d(X[:, :0], 2), ValueError, "size must be from 1"),
        (lambda: pool.max_pool2d(X.astype("i4"), 2), TypeError, "dtype must be .* not int32"),
        (lambda: pool.max_pool2d(X.tolist(), 2), TypeError, "x must be a CuPy array"),
        (lambda: pool.max_pool2d(X, 2, out=X.copy()), ValueError, "out must have shape"),
        (lambda: pool.max_pool2d(X, 2, out=INDICES), TypeError, "out must have dtype float32"),
        (lambda: pool.max_pool2d(X, 2, return_indices=True, out=GRAD), TypeError, "out must"),
        (lambda: pool.avg_pool2d(X, 2, divisor_override=0), ValueError, "divisor_override"),
        (lambda: pool.avg_pool2d_backward(GRAD, 6, 2), ValueError, "grad must have shape"),
        (lambda: pool.avg_pool2d_backward(GRAD, X.shape, 2), ValueError, "input_size must be"),
        (lambda: pool.max_pool2d_backward(GRAD, GRAD, 4, 2), TypeError, "indices must have dtype"),
        (lambda: pool.max_pool2d_backward(GRAD, None, 4, 2), TypeError, "indices must be"),
        (lambda: pool.avg_pool2d(None, 2, out=GRAD), TypeError, "x must be an array"),
        (lambda: pool.adaptive_avg_pool2d(X, 0), ValueError, "output_size must be from 1"),
    ],
)
def test_a_bad_argument_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_gradient_under_very_many_windows_is_still_accurate(arrays):
    grad = arrays.put(np.full((1, 2**18, 1), 0.1, np.float32))
    total = arrays.get(pool.adaptive_avg_pool1d_backward(grad, 1)).item()
    assert total == pytest.approx(0.1 * 2**18, rel=1e-6)

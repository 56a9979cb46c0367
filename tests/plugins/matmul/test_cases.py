"""Sizes at the extremes, the problems that calls become, and calls that are refused."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autotune
from autotune.plugins.matmul import linear, matmul
from autotune.plugins.matmul.ops import MATMUL
from autotune.plugins.matmul.problems import Matmul
from autotune.tuning.cases import select_cases
from tests.plugins.harness import H100


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("function", "a", "b", "fields"),
    [
        (linear, ones(4, 5, 6), ones(7, 6), {"m": 20, "layout": "nt"}),
        (matmul, ones(20, 6), ones(7, 6).T, {"m": 20, "layout": "nt"}),
        (linear, ones(4, 5, 6)[:, 0], ones(7, 6), {"m": 4, "layout": "nt", "a_strides": (30,)}),
        (matmul, ones(4, 1, 6), ones(1, 6, 7), {"m": 4}),
        (matmul, ones(6, 5).T, ones(6, 9)[:, :7], {"m": 5, "layout": "tn", "b_strides": (9,)}),
        (matmul, ones(2, 3, 5, 6), ones(2, 3, 6, 7), {"batch": (6,), "m": 5}),
        (matmul, ones(5, 6), ones(3, 6, 7), {"batch": (3,), "m": 5, "a_strides": (0, 6)}),
        (matmul, ones(6), ones(6, 7), {"m": 1}),
        (matmul, ones(10, 12)[::2, ::2], ones(6, 7)[::-1], {"m": 5}),
    ],
)
def test_calls_over_the_same_memory_are_one_problem(function, a, b, fields):
    assert autotune.explain(function, a, b).problem == Matmul(n=7, k=6, **fields)


def test_the_command_line_sets_the_batch():
    for batch, axes in (8, (8,)), (1, ()):
        (case,) = select_cases(["matmul"], None, ["square_2x1024"], None, batch)
        assert case.problem.output.shape == (*axes, 1024, 1024)


def test_a_run_tunes_the_linear_layers_unless_problems_are_named():
    def tags(problems, **options):
        return {x.tags[0] for x in select_cases(["matmul"], None, problems, None, None, **options)}

    assert tags(None, to_tune=True) == {"linear"}
    assert tags(["*"], to_tune=True) == tags(None) == {"linear", "cubek"}


def test_another_batch_keeps_a_slices_pitch_and_a_broadcast():
    heads = Matmul(batch=(2, 3), m=4, n=5, k=8, a_strides=(96, 8, 24), b_strides=(0, 0, 5))
    varied = dataclasses.replace(heads, batch=7)
    assert (varied.batch, varied.a_strides, varied.b_strides) == ((7,), (96, 24), (0, 5))


def test_a_tile_whose_mma_exceeds_the_launch_bounds_is_rejected():
    config = autotune.Config("hopper", consumer_warpgroups=3, tile_n=256)
    with pytest.raises(autotune.AutotuneError, match="one MMA"):
        MATMUL.plan(Matmul(m=1536, n=1536, k=1536, dtype="float16"), H100, config)


def test_an_empty_sum_leaves_the_epilogue(arrays):
    x, weight, bias = map(arrays.put, (ones(2, 0), ones(3, 0), np.float32([1, -2, 3])))
    assert_array_equal(arrays.get(linear(x, weight, bias, activation="relu")), [[1, 0, 3]] * 2)
    assert matmul(arrays.put(ones(0, 4, 2)), arrays.put(ones(2, 3))).shape == (0, 4, 3)
    assert linear(arrays.put(ones(4, 2)), arrays.put(ones(0, 2))).shape == (4, 0)


@pytest.mark.parametrize(
    ("a", "b"), [((0, 2**16, 2**16), (0, 2**16, 1)), ((2**16, 1, 0, 0), (2**16, 0, 1))]
)
def test_an_empty_product_may_have_huge_axes(a, b):
    assert matmul(ones(*a), ones(*b)).size == 0


def test_out_may_be_a_slice_or_an_input(arrays):
    x = arrays.put(np.float32([[1, 2], [3, 4]]))
    both = arrays.put(ones(2, 4))
    matmul(x, x, out=both[:, 2:])
    assert_array_equal(arrays.get(both), [[1, 1, 7, 10], [1, 1, 15, 22]])
    assert matmul(x, x.T, residual=x, out=x) is x
    assert_array_equal(arrays.get(x), [[6, 13], [14, 29]])


def test_a_slice_of_whole_words_is_written_and_added_in_place(arrays):
    x, weight, both = map(arrays.put, (ones(2, 3, 5), ones(4, 5), ones(2, 3, 12)))
    keywords = {"residual": arrays.put(ones(2, 3, 8))[..., 4:], "out": both[..., 4:8]}
    problem = autotune.explain(linear, x, weight, **keywords).problem
    assert (problem.m, problem.residual_pitch, problem.y_pitch) == (6, 8, 12)
    linear(x, weight, **keywords)
    assert (arrays.get(both) == np.repeat([1, 6, 1], 4)).all()


def test_halves_are_added_in_float32(arrays):
    a = arrays.put(np.float16([60_000] * 3000 + [-60_000] * 2999))
    assert float(matmul(a, arrays.put(np.ones(5999, np.float16)))) == 60_000


@pytest.mark.huge
def test_the_end_of_a_tensor_above_two_to_the_31(gpu):
    cupy = pytest.importorskip("cupy")
    x, weight = cupy.zeros((2**23 + 8, 256), np.float16), cupy.zeros((256, 256), np.float16)
    x[-1, 200], weight[:, 200] = 2, cupy.arange(256)
    assert_array_equal(linear(x, weight)[-1].get(), 2 * np.arange(256))
    assert float(matmul(x, weight[5])[-1]) == 10
    assert float(matmul(x[:, 200], x)[200]) == 4
    assert float(matmul(x.T, x[:, 192:208])[200, 8]) == 4
    assert float(matmul(x[:, 200:201], weight[:, 200:201].T)[-1, 9]) == 18
    assert float(matmul(x.reshape(-1, 16, 16), weight[:16, 192:208].T[None])[-1, 12, 3]) == 6
    assert float(matmul(x.reshape(-1, 16, 16), x.reshape(-1, 16, 16).mT)[-1, 12, 12]) == 4


@pytest.mark.parametrize("capability", [75, 80, 90])
def test_every_card_has_a_default_that_is_not_the_last_resort(capability):
    card = dataclasses.replace(H100, architecture=f"sm_{capability}", capability=capability)
    for dtype in ("float16", "float32", "float64"):
        config = MATMUL.default_config(Matmul(m=1000, n=999, k=1001, dtype=dtype), card)
        assert config.algorithm == ("tiled" if capability < 80 else "mma")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: matmul(ones(2, 3), ones(4, 5)), ValueError, "has 3 columns, but b .* has 4 rows"),
        (lambda: matmul(ones(2, 3), ones(4)), ValueError, "has 3 columns, but b .* has 4 rows"),
        (lambda: matmul(ones(2, 1, 1), ones(3, 1, 1)), ValueError, "do not broadcast"),
        (lambda: matmul(ones(), ones(1)), ValueError, "a must have at least one axis"),
        (lambda: matmul(ones(1), np.ones(1)), TypeError, "dtype of a, float32, not float64"),
        (lambda: matmul(np.int32([1]), np.int32([1])), TypeError, "a must have dtype .* not int32"),
        (lambda: matmul(ones(1), None), TypeError, "b must be an array, not None"),
        (lambda: matmul(ones(1), [1.0]), TypeError, "b must be a CuPy array"),
        (
            lambda: matmul(ones(2, 3), ones(3, 4), out=ones(4, 2)),
            ValueError,
            r"out must .*\(2, 4\)",
        ),
        (lambda: matmul(ones(1), ones(1), activation="elu"), ValueError, "activation must be one"),
        (lambda: linear(ones(2, 3), ones(3, 4)), ValueError, "takes 4; its transpose would fit"),
        (lambda: linear(ones(2, 3), ones(3)), ValueError, r"weight must have shape \(out, in\)"),
        (lambda: linear(ones(2, 3), ones(4, 3), ones(3)), ValueError, r"bias must .* \(4,\)"),
        (lambda: linear(ones(2, 3), ones(4, 3), np.ones(4)), TypeError, "bias must have dtype"),
        (lambda: linear(ones(2, 3), ones(4, 3), residual=ones(4)), ValueError, "residual must"),
        (lambda: Matmul(m=2**31, n=1, k=1), ValueError, "m must be from 0 to 2147483647"),
        (lambda: Matmul(m=2, n=2, k=2, layout="row"), ValueError, "layout must be one of"),
        (lambda: Matmul(m=2, n=2, k=4, a_strides=(3,)), ValueError, "pitch .* at least 4, not 3"),
    ],
)
def test_a_bad_call_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_weight_that_needs_a_gradient_is_named():
    torch = pytest.importorskip("torch")
    with pytest.raises(ValueError, match="weight requires a gradient"):
        linear(torch.ones(2, 3), torch.nn.Linear(3, 4).weight)

"""What each algorithm must do that random noise would not show."""

import dataclasses

import numpy as np
import pytest

from autotune import Config
from autotune.plugins.reduce import ops, passes
from autotune.plugins.reduce.problems import Max, Min, Sum, TopK
from tests.plugins.harness import H100, check

ROWS = 12


def awkward(problem, rng):
    """One row of each kind that has ties, special values or an order that defeats a threshold."""
    length = problem.length
    noise, sparse = rng.standard_normal(length), rng.random(length) < 3 / length
    rows = [
        np.full(length, -np.inf),
        np.full(length, np.inf),
        np.full(length, np.nan),
        np.where(noise > 0, 0.0, -0.0),
        np.where(sparse, noise, 0),
        np.where(sparse, noise, -np.inf),
        np.where(sparse, noise, np.nan),
        np.where(sparse, np.copysign(np.nan, noise), noise),
        rng.choice([np.nan, np.inf, -np.inf, 1], length),
        rng.integers(-1, 2, length),
        np.sort(noise),
        -np.sort(noise),
    ]
    return {"x": np.stack(rows, axis=1 - problem.axis)}


def check_awkward(backend, op, problem, config, alignment=16):
    op = dataclasses.replace(op, inputs=awkward)
    assert check(backend, op, problem, config, alignment).error == 0


@pytest.mark.parametrize(
    ("op", "options"),
    [
        (ops.MAX, {"return_indices": True}),
        (ops.MIN, {"return_indices": True}),
        (ops.TOPK, {"k": 1, "largest": False}),
    ],
    ids=["max", "min", "least"],
)
def test_the_first_of_a_tie_wins_however_a_row_is_shared_out(backend, op, options):
    for lanes, waves in ((1, 0), (4, 8), (32, 2), (128, 0)):
        problem, config = (
            op.problem(shape=(ROWS, 2501), **options),
            Config("rows", lanes=lanes, waves=waves),
        )
        check_awkward(backend, op, problem, config, alignment=4)
    for depth, waves in ((1, 0), (4, 8), (64, 2)):
        problem = op.problem(shape=(2501, ROWS), axis=0, **options)
        check_awkward(backend, op, problem, Config("columns", depth=depth, waves=waves))


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(
    ("length", "k", "dtype", "config"),
    [
        (4095, 32, "float16", Config("select", threads=128, items=32)),
        (3001, 100, "float64", Config("select", threads=64, items=8)),
        (700, 7, "float32", Config("extract", lanes=4, items=8)),
    ],
    ids=["one_pass", "three_passes", "extract"],
)
def test_top_k_orders_ties_and_nans(backend, length, k, dtype, config, largest):
    problem = TopK(shape=(ROWS, length), k=k, dtype=dtype, largest=largest)
    check_awkward(backend, ops.TOPK, problem, config)


def test_the_largest_k_takes_a_whole_row_or_several_passes(backend):
    for length in (2048, 20_000):
        problem = TopK(shape=(1, length), k=2048, dtype="float64")
        config = Config("select", threads=512, items=32)
        assert check(backend, ops.TOPK, problem, config).error == 0


def test_a_long_sum_of_one_sign_keeps_its_precision(backend):
    problem = Sum(shape=(1, 3_000_000))
    op = dataclasses.replace(ops.SUM, inputs=lambda *_: {"x": np.full(problem.shape, 0.1)})
    assert check(backend, op, problem, Config("rows", lanes=32, waves=0)).error < 2e-5


@pytest.mark.parametrize(
    ("op", "problem", "config"),
    [
        (ops.MAX, Max(shape=(5, 999), return_indices=True), Config("rows")),
        (ops.MIN, Min(shape=(3, 99, 5), axis=1), Config("columns")),
        (ops.TOPK, TopK(shape=(3, 700, 2), axis=1, k=3), Config("extract")),
    ],
    ids=["rows", "columns", "extract"],
)
def test_wide_indices_give_the_same_result(backend, monkeypatch, op, problem, config):
    monkeypatch.setattr(passes.Pass, "is_wide", True)
    assert check(backend, op, problem, config).error == 0


@pytest.mark.parametrize("k", [1, 4, 200])
def test_top_k_needs_no_new_kernel_at_a_new_size(k):
    problem = TopK(shape=(64, 1000), k=k, dtype="float16")
    config = ops.TOPK.default_config(problem, H100)
    kernels = set(ops.TOPK.plan(problem, H100, config).kernels)
    for shape in ((1, 999_999), (70_000, 201)):
        other = dataclasses.replace(problem, shape=shape)
        assert set(ops.TOPK.plan(other, H100, config).kernels) == kernels

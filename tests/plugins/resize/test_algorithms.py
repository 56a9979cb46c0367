"""Each algorithm on gradients and antialiasing, whichever the untuned choice would take."""

import contextlib
import dataclasses
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from autotune import Config
from autotune.backends.program import Program
from autotune.contract import Rejected
from autotune.measure.checker import Checker
from autotune.measure.compare import Comparer
from autotune.measure.fixture import make_fixture
from autotune.plugins.resize import layout, ops, staged
from autotune.plugins.resize.problems import ResizeGradient
from tests.plugins.harness import H100, check

SMALL_STRIPS = Config("staged", threads=64, vector=4, rows=8)
FIELDS = {"batch": 2, "size": (13, 11), "channels": 3, "mode": "bicubic"}


@pytest.mark.parametrize(
    ("op", "options", "factors"),
    [
        (ops.BACKWARD, {"mode": "bicubic", "dtype": "float16"}, [1.05, 1.5, 2, 3.3]),
        (ops.FORWARD, {"mode": "bilinear", "antialias": True, "dtype": "uint8"}, [0.1, 1 / 3, 0.9]),
        (ops.FORWARD, {"mode": "lanczos"}, [0.5, 0.55]),
    ],
    ids=["gradient", "antialias", "lanczos"],
)
def test_strips_cover_narrow_and_wide_images_and_slabs_of_channels(backend, op, options, factors):
    rng, checked = random.Random(0), 0
    for _ in range(24):
        batch, channels = rng.randint(1, 7), rng.choice([4, 12, 40])
        size = rng.randint(10, 30), rng.choice([10, rng.randint(11, 90)])
        fields = {"batch": batch, "size": size, "channels": channels, **options}
        problem = op.problem(**fields, scale_factor=rng.choices(factors, k=2))
        with contextlib.suppress(Rejected):
            check(backend, op, problem, SMALL_STRIPS)
            checked += 1
    assert checked >= 12


@pytest.mark.parametrize(
    ("config", "output_size"),
    [
        (Config("direct", vector=1), (5, 4)),
        (Config("rolling", vector=2), (19, 2)),
        (SMALL_STRIPS, (30, 25)),
    ],
    ids=["direct", "rolling", "staged"],
)
def test_an_infinite_gradient_stays_in_its_span_and_keeps_its_sign(backend, config, output_size):
    problem = ResizeGradient(**FIELDS, output_size=output_size)
    fixture, spike = make_fixture(ops.BACKWARD, problem, seed=0), np.zeros(problem.output.shape)
    spike[0, 3, 1, 2] = 1
    fixture.inputs["grad"][spike > 0] = np.inf
    fixture.expected.clear()
    plan = ops.BACKWARD.plan(problem, backend.device, config)
    checker = Checker(backend, Comparer(backend), fixture)
    grad_x = checker.outputs(Program(backend, plan, fixture.signature), plan)["grad_x"]
    signs = np.sign(ops.BACKWARD.reference(problem, spike))
    assert_array_equal(np.where(np.isfinite(grad_x), 0, np.sign(grad_x)), signs)


@pytest.mark.parametrize(
    ("op", "algorithm"),
    [(ops.FORWARD, "rolling"), (ops.BACKWARD, "banded"), (ops.BACKWARD, "staged")],
    ids=["rolling", "banded", "staged"],
)
def test_wide_indices_give_the_same_bits(backend, monkeypatch, op, algorithm):
    problem, config = op.problem(**FIELDS, output_size=(37, 25)), Config(algorithm, vector=2)
    narrow = check(backend, op, problem, config)
    monkeypatch.setattr(layout.Layout, "is_wide", True)
    monkeypatch.setattr(staged, "_NARROW_LIMIT", 256)
    assert check(backend, op, problem, config).digest == narrow.digest


@pytest.mark.parametrize("algorithm", ops.BACKWARD.algorithms)
def test_the_gaps_of_a_slice_are_left_alone(backend, algorithm):
    fields = FIELDS | {"channels": 4, "mode": "bilinear"}
    problem = ResizeGradient(**fields, output_size=(15, 13), pitch=6)
    assert check(backend, ops.BACKWARD, problem, Config(algorithm)).error < 1e-6


@pytest.mark.parametrize("algorithm", ["direct", "rolling", "banded", "staged"])
def test_a_new_batch_or_size_needs_no_new_kernel(algorithm):
    op = ops.FORWARD if algorithm in ("direct", "rolling") else ops.BACKWARD
    problem = op.problem(**FIELDS, output_size=(32, 32))
    other = dataclasses.replace(problem, batch=7, size=(45, 97), output_size=(55, 404))
    config = Config(algorithm, vector=2)
    assert op.plan(problem, H100, config).kernels == op.plan(other, H100, config).kernels

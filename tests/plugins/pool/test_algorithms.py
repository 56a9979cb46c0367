"""What each algorithm must do that random noise would not show."""

import dataclasses

import numpy as np
import pytest

from autotune import Config, Device
from autotune.backends.binaries import build
from autotune.backends.program import Program
from autotune.catalogue import read_catalogue
from autotune.measure.checker import Checker
from autotune.measure.compare import Comparer
from autotune.measure.fixture import make_fixture
from autotune.plugins.pool import autotune_families, layout, ops
from autotune.plugins.pool.problems import AdaptiveAvgPool, MaxPool

H100 = Device("H100", "sm_90", 132, 90, 227 * 1024, 50 << 20)

SMALL = MaxPool(
    batch=2, size=(11, 9), channels=8, kernel_size=3, stride=2, padding=1, return_indices=True
)
LARGE = MaxPool(batch=2, size=(70, 60), channels=64, kernel_size=(50, 60), return_indices=True)
GLOBAL = AdaptiveAvgPool(batch=2, size=(40, 30), channels=8, output_size=1)


def check(backend, op, problem, config):
    fixture = make_fixture(op, problem, seed=0)
    plan = op.plan(problem, backend.device, config)
    program = Program(backend, plan, fixture.signature)
    return Checker(backend, Comparer(backend), fixture).check(program, plan)


def ties_and_nans(problem, rng):
    """Each channel is drawn from its own few values: one is all -inf, another has rare NaNs."""
    x = rng.integers(-1, 2, problem.input.shape).astype(np.float32)
    x[..., 0] = -np.inf
    x[..., 1][rng.random(x.shape[:-1]) < 0.2] = np.nan
    x[..., 2][rng.random(x.shape[:-1]) < 0.2] = np.inf
    x[..., 3] = np.where(x[..., 3] > 0, 0.0, -0.0)
    return {"x": x}


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    ("problem", "config"),
    [
        (SMALL, Config("window", tile=4, vector=4)),
        (SMALL, Config("direct", tile=4, vector=2)),
        (LARGE, Config("split", vector=4)),
    ],
    ids=["window", "direct", "split"],
)
def test_every_algorithm_breaks_ties_alike(backend, problem, config, dtype):
    op = dataclasses.replace(ops.MAX[0], inputs=ties_and_nans)
    assert check(backend, op, dataclasses.replace(problem, dtype=dtype), config).error == 0


@pytest.mark.parametrize(
    ("op", "problem", "config"),
    [
        (ops.MAX[0], SMALL, Config("window", tile=2, vector=4)),
        (ops.MAX[0], LARGE, Config("split", vector=4)),
        (ops.MAX[1], SMALL, Config("cells", vector=4)),
        (ops.MAX[1], SMALL, Config("gather", vector=4)),
        (ops.ADAPTIVE_AVERAGE[1], GLOBAL, Config("broadcast", tile=4, vector=4)),
    ],
    ids=lambda value: value.algorithm if isinstance(value, Config) else "",
)
def test_wide_indices_give_the_same_bits(backend, monkeypatch, op, problem, config):
    narrow = check(backend, op, problem, config)
    monkeypatch.setattr(layout.Layout, "_is_wide", True)
    assert check(backend, op, problem, config).digest == narrow.digest


@pytest.mark.parametrize(("op", "algorithm"), list(zip(ops.MAX, ("window", "cells"), strict=True)))
def test_prefetching_stays_inside_a_tensor_of_just_that_size(gpu, op, algorithm):
    problem = MaxPool(batch=1, size=(64, 64), channels=64, kernel_size=1, return_indices=True)
    assert problem.input.nbytes == 1 << 20
    assert check(gpu, op, problem, Config(algorithm, vector=4, prefetch_mb=1)).error == 0


def test_a_new_batch_or_image_size_needs_no_new_kernel():
    config = Config("window", vector=4)
    other = dataclasses.replace(SMALL, batch=7, size=(224, 200))
    assert (
        ops.MAX[0].plan(SMALL, H100, config).kernels == ops.MAX[0].plan(other, H100, config).kernels
    )


@pytest.mark.parametrize("change", [{"tile": 2}, {"vector": 2}, {"threads": 128}])
def test_each_parameter_changes_the_kernel(backend, change):
    base = {"tile": 1, "vector": 4, "threads": 256}
    for op, algorithm in zip(ops.MAX, ("window", "cells"), strict=True):
        one, other = (op.plan(SMALL, H100, Config(algorithm, **p)) for p in (base, base | change))
        images = {build(backend.compiler, plan.kernels[0]).image for plan in (one, other)}
        assert len(images) == 2


def test_the_catalogue_has_a_forward_and_a_backward_of_five_pools():
    (family,) = autotune_families()
    cases = read_catalogue(family.catalog, {op.name: op for op in family.ops})
    assert [case.op.name.endswith("_backward") for case in cases] == [False, True] * 5
    assert cases[0].op.tensors(cases[0].problem).outputs["indices"].shape == (32, 112, 112, 64)


def test_only_a_long_window_is_split_among_blocks(backend):
    op, config = ops.MAX[0], Config("split", vector=4)
    short = dataclasses.replace(LARGE, size=(12, 12), kernel_size=12)
    assert len(op.plan(LARGE, backend.device, config).launches) == 2
    assert len(op.plan(short, backend.device, config).launches) == 1
    assert check(backend, op, short, config).error == 0

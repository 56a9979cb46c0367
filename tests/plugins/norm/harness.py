"""What the tests of all the norms share."""

import dataclasses

import pytest
from numpy.testing import assert_allclose

from autotune import Config, Device
from autotune.backends.program import Program
from autotune.measure.checker import Checker
from autotune.measure.compare import Comparer
from autotune.measure.fixture import make_fixture
from autotune.plugins.norm import algorithms, ops

H100 = Device("H100", "sm_90", 132, 90, 227 * 1024, 50 << 20)
CONFIGS = [Config(name) for name in algorithms.ALGORITHMS]
each_algorithm = pytest.mark.parametrize("config", CONFIGS, ids=lambda config: config.algorithm)


def check(backend, problem, config, **changes):
    op = dataclasses.replace(ops.BY_PROBLEM[type(problem)], **changes)
    fixture = make_fixture(op, problem, seed=0)
    plan = op.plan(problem, backend.device, config)
    program = Program(backend, plan, fixture.signature)
    return Checker(backend, Comparer(backend), fixture).check(program, plan)


def reference(op, problem, values):
    signature = op.tensors(problem)
    inputs = {name: values[name].copy() for name in signature.inputs}
    results = op.reference(problem, **inputs, **signature.scalars)
    return dict(zip(signature.outputs, results, strict=True))


def assert_all_close(ours, expected, bound):
    for name, values in expected.items():
        assert_allclose(ours[name], values, bound, bound, equal_nan=False, err_msg=name)

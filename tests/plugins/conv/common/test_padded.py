"""Operands whose channels are padded in a workspace."""

import dataclasses

import pytest

from autotune import Config
from autotune.backends.program import Program
from autotune.measure.checker import Checker
from autotune.measure.compare import Comparer
from autotune.measure.fixture import make_fixture
from autotune.plugins.conv.algorithms.implicit_gemm import plan as gemm
from autotune.plugins.conv.common import padded
from autotune.plugins.conv.problems import DataGradient, Forward
from tests.plugins.conv.harness import FUSED, OPS, WINDOW, check

PROBLEMS = [
    Forward(**WINDOW, **FUSED, in_channels=58, out_channels=24, dtype="bfloat16"),
    Forward(**WINDOW, in_channels=7, out_channels=16, dtype="float32"),
    DataGradient(**WINDOW, in_channels=24, out_channels=27, dtype="float16"),
]


@pytest.mark.parametrize("problem", PROBLEMS, ids=lambda problem: problem.dtype)
def test_any_kernel_can_run_on_the_copies(backend, problem):
    algorithms = {"gemm": padded.algorithm(gemm.algorithm())}
    op = dataclasses.replace(OPS[type(problem)], algorithms=algorithms)
    plan = op.plan(problem, backend.device, Config("gemm", tile_m=32, tile_n=16, warps_k=2))
    assert len(plan.workspace) == 2
    fixture = make_fixture(op, problem, seed=0)
    checker = Checker(backend, Comparer(backend), fixture)
    assert checker.check(Program(backend, plan, fixture.signature), plan).error < 2**-8


@pytest.mark.parametrize("problem", PROBLEMS, ids=lambda problem: problem.dtype)
def test_hopper_takes_any_number_of_source_channels(gpu, sm_90, problem):
    config = Config("hopper", consumer_warpgroups=1, tile_n=32)
    assert check(gpu, problem, config).error < 2**-8

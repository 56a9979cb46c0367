"""Checks one config of an op against its reference, in this process."""

import dataclasses

from autotune import Device
from autotune.backends.program import Program
from autotune.measure.checker import Checker
from autotune.measure.compare import Comparer
from autotune.measure.fixture import make_fixture

H100 = Device("H100", "sm_90", 132, 90, 227 * 1024, 50 << 20)


def check(backend, op, problem, config, alignment=16):
    fixture = make_fixture(op, problem, seed=0)
    plan = op.plan(problem, dataclasses.replace(backend.device, alignment=alignment), config)
    program = Program(backend, plan, fixture.signature)
    return Checker(backend, Comparer(backend), fixture, alignment).check(program, plan)

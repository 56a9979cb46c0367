import dataclasses
import math

import pytest

from autotune import Config
from autotune.backends import open_backend
from autotune.contract import UsageError
from autotune.dispatch import choose
from autotune.registry import load_registry
from tests.dispatch.conftest import OP, Reverse


@pytest.mark.parametrize(
    ("default", "neighbour", "size", "origin"),
    [
        (100, 102, 90, "nearest"),
        (100, 104, 21, "default"),
        (100, math.inf, 21, "default"),
        (math.inf, 104, 90, "nearest"),
        (math.inf, math.inf, 21, "nearest"),
    ],
)
def test_the_estimates_decide_where_any_is_known(toy, default, neighbour, size, origin):
    def estimate(problem, device, plan):
        assert problem == Reverse((size,))
        return neighbour if plan.launches[0].block == 128 else default

    device = open_backend("cpu").device
    algorithm = dataclasses.replace(OP.algorithms["only"], estimate=estimate)
    op = dataclasses.replace(OP, algorithms={"only": algorithm}, borrows=None)
    toy.store(device, toy.entry(device, (20,), threads=128))
    assert choose(op, Reverse((size,)), device).origin == origin
    assert choose(op, Reverse((20,)), device).config == OP.complete(Config("only", threads=128))


@pytest.mark.parametrize(
    ("shape", "origin"),
    [((85,), "nearest"), ((118,), "nearest"), ((80,), "default"), ((10, 10), "default")],
)
def test_without_estimates_a_default_gives_way_only_to_a_near_neighbour(toy, shape, origin):
    device, plain = open_backend("cpu").device, dataclasses.replace(OP, borrows=None)
    op = dataclasses.replace(plain, default=lambda problem, device: [Config("only")])
    toy.store(device, toy.entry(device, (100,), threads=128))
    assert choose(op, Reverse(shape), device).origin == origin
    assert choose(op, Reverse((100,), mode="pair"), device).origin == "nearest"
    assert choose(plain, Reverse(shape), device).origin == "nearest"


def test_no_built_in_op_has_a_rule_of_its_own():
    assert not [name for name, op in load_registry().ops.items() if op.borrows]


def test_an_estimate_must_be_a_function():
    with pytest.raises(UsageError, match="estimate"):
        dataclasses.replace(OP.algorithms["only"], estimate=3.0)

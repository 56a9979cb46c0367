import dataclasses
import math

import pytest

from autotune import Config
from autotune.backends import open_backend
from autotune.contract import UsageError
from autotune.dispatch import choose
from tests.dispatch.conftest import OP, Reverse


@pytest.mark.parametrize(
    ("default", "neighbour", "origin"),
    [
        (100, 102, "nearest"),
        (100, 104, "default"),
        (100, math.inf, "default"),
        (math.inf, 104, "nearest"),
        (math.inf, math.inf, "nearest"),
    ],
)
def test_a_neighbour_serves_unless_the_default_is_expected_to_be_faster(
    toy, default, neighbour, origin
):
    def estimate(problem, device, plan):
        assert problem == Reverse((21,))
        return neighbour if plan.launches[0].block == 128 else default

    device = open_backend("cpu").device
    algorithm = dataclasses.replace(OP.algorithms["only"], estimate=estimate)
    op = dataclasses.replace(OP, algorithms={"only": algorithm}, borrows=None)
    toy.store(device, toy.entry(device, (20,), threads=128))
    assert choose(op, Reverse((21,)), device).origin == origin
    assert choose(op, Reverse((20,)), device).config == OP.complete(Config("only", threads=128))


def test_an_estimate_must_be_a_function():
    with pytest.raises(UsageError, match="estimate"):
        dataclasses.replace(OP.algorithms["only"], estimate=3.0)

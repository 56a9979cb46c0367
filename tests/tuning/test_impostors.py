"""A config that only seems fast, or that `check` would refuse, does not win."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from autotune import Algorithm, Launch, Op, Plan, Signature, Source, Tensor
from autotune.catalogue import Case
from autotune.tuning.bench import Bench
from tests.faulty.harness import tune

SOURCE = Source(Path(__file__).with_name("impostors.cu"))
FLOAT, INT = Tensor((1,), "float32"), Tensor((1,), "int32")


@dataclass(frozen=True)
class Nothing:
    pass


def case_of(name, inputs, outputs, /, reference, space=(0, 1), **hooks):
    def plan(problem, device, honest):
        return Plan([Launch(SOURCE.kernel(name, HONEST=honest), 1, 1, tuple(inputs | outputs))])

    algorithms = {"only": Algorithm(plan, {"honest": space})}
    op = Op(name, Nothing, lambda _: Signature(inputs, outputs), reference, algorithms, **hooks)
    return Case(name, op, Nothing())


def test_an_in_place_kernel_is_never_timed_on_its_own_output(backend):
    [tuned] = tune(backend, case_of("clear", {"x": FLOAT}, {"x": FLOAT}, lambda _, x: 0 * x))
    times = {trial.config.params["honest"]: trial.timing.time_us for trial in tuned.trials}
    assert tuned.entry.config["honest"] == 1, times


def test_a_counter_is_restored_before_every_timed_call(backend):
    case = case_of(
        "append",
        {"count": INT},
        {"count": INT, "list": FLOAT},
        lambda _, count: (count + 1, np.ones(1)),
        space=(1,),
        inputs=lambda *_: {"count": np.zeros(1)},
    )
    [tuned] = tune(backend, case)
    assert tuned.entry, tuned.failure
    for clock in ("device", "system"):
        with Bench(backend, peers=False, clock=clock, seed=0) as bench:
            assert bench.measure(case).timing.time_us > 0


@pytest.mark.parametrize(
    ("name", "reason"),
    [("unrepeatable", "changes between runs"), ("unaligned", "aligned to just 4 bytes")],
)
def test_a_winner_must_pass_all_that_check_asks(backend, name, reason):
    [tuned] = tune(backend, case_of(name, {"x": FLOAT}, {"y": FLOAT}, lambda _, x: x))
    [impostor] = (trial for trial in tuned.trials if not trial.timing)
    assert tuned.entry.config["honest"] == 1
    assert reason in impostor.reason

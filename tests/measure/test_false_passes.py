"""Ways in which a wrong kernel could be taken for a right one, or old code for new."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import pytest

from autotune import Algorithm, Config, Family, Launch, Op, Plan, Signature, Source, Tensor, ctype
from autotune.backends import open_backend
from autotune.catalogue import Case
from autotune.conformance import ConformanceRunner, Filter
from autotune.contract import AutotuneError
from autotune.measure.evaluator import Evaluator
from autotune.measure.fixture import make_fixture
from autotune.store import fingerprint
from tests.faulty.harness import stored, tune


@dataclass(frozen=True)
class Row:
    n: int = 64


def op_of(statement, reference, dtype="float32", workspace=()):
    source = Source.inline(
        "__global__ void kernel(const float* x, OUT* y, int n) {"
        f"const int i = threadIdx.x; {statement} }}"
    )
    kernel = source.kernel("kernel", OUT=ctype(dtype))
    plan = Plan([Launch(kernel, 1, 64, ("x", "y", 64))], dict(workspace))
    return Op(
        "row",
        Row,
        lambda row: Signature({"x": Tensor((row.n,), "float32")}, {"y": Tensor((row.n,), dtype)}),
        reference,
        {"only": Algorithm(lambda row, device: plan, {})},
        samples=[Row()],
    )


def trial_of(backend, op):
    with Evaluator(backend, timeout=60) as evaluator:
        evaluator.load(make_fixture(op, Row(), seed=0))
        [trial] = evaluator.evaluate(
            {Config("only"): op.plan(Row(), backend.device, Config("only"))}
        )
    return trial


@pytest.mark.parametrize(("statement", "outcome"), [("x[i]", "wrong"), ("2 * x[i]", "passed")])
def test_a_reference_may_change_its_inputs(backend, statement, outcome):
    op = op_of(f"y[i] = {statement};", lambda row, x: np.multiply(x, 2, out=x))
    assert trial_of(backend, op).outcome == outcome


@pytest.mark.parametrize(("dtype", "like_poison"), [("float32", np.nan), ("int32", -1)])
def test_an_unwritten_output_is_wrong_even_where_poison_is_the_answer(backend, dtype, like_poison):
    op = op_of("if (x[i] > 0) y[i] = 1;", lambda row, x: np.where(x > 0, 1, like_poison), dtype)
    assert "was never written" in trial_of(backend, op).reason


# Each is right only if y starts as the first poison left it.
TRUSTING = {
    "max": op_of("y[i] = fmaxf(y[i], x[i]);", lambda row, x: x),
    "min": op_of("y[i] = fminf(y[i], x[i] - 9);", lambda row, x: x - 9),
    "unsigned min": op_of("atomicMin(y + i, 7u);", lambda row, x: np.full(64, 7), "uint32"),
}


def test_a_kernel_that_reads_its_output_unwritten_never_wins(backend):
    results = tune(backend, *(Case(name, op, Row()) for name, op in TRUSTING.items()))
    assert ["wrong: it was right once" in tuned.failure for tuned in results] == [True] * 3
    (entry,) = stored(backend).values()
    assert entry.failed


def test_the_next_best_wins_in_its_place(backend):
    trusting = TRUSTING["min"]
    sound = op_of("y[i] = x[i] - 9;", trusting.reference)
    slow = Plan(sound.plan(Row(), backend.device, Config("only")).launches * 50)
    algorithms = {**trusting.algorithms, "slow": Algorithm(lambda row, device: slow, {})}
    [tuned] = tune(
        backend, Case("min", dataclasses.replace(trusting, algorithms=algorithms), Row())
    )
    assert tuned.entry.config == {"algorithm": "slow"}


def test_check_verify_and_bench_find_it_too(backend):
    op, config = TRUSTING["min"], Config("only")
    with ConformanceRunner(backend, 0, []) as runner:
        [report] = runner.reports([Family("rows", [op])], Filter(alignment=16))
    assert "before writing it" in report.failures[0].reason
    with (
        Evaluator(backend, timeout=60) as evaluator,
        pytest.raises(AutotuneError, match="before writing it"),
    ):
        evaluator.verify(Case("min", op, Row()), config, op.plan(Row(), backend.device, config))


def test_a_workspace_cannot_hide_the_output_that_the_last_candidate_wrote(backend):
    sound = op_of("y[i] = x[i];", lambda row, x: x)
    hiding = op_of("y[i] = 7;", sound.reference, workspace={"y": Tensor((64,), "float32")})
    algorithms = {**sound.algorithms, "hiding": hiding.algorithms["only"]}
    [tuned] = tune(backend, Case("copy", dataclasses.replace(sound, algorithms=algorithms), Row()))
    assert [t.reason for t in tuned.trials] == ["", "its workspace y has the name of an operand"]


@pytest.mark.parametrize(("value", "outcome"), [("1.00000000000001e200", "passed"), ("0", "wrong")])
def test_huge_answers_do_not_make_the_tolerance_infinite(backend, value, outcome):
    op = op_of(f"y[i] = {value};", lambda row, x: np.full(64, 1e200), "float64")
    trial = trial_of(backend, op)
    assert trial.outcome == outcome
    assert trial.error < 1e-12


def test_a_misspelt_input_is_not_replaced_by_noise():
    op = op_of("y[i] = x[i];", lambda row, x: x)
    op = dataclasses.replace(op, inputs=lambda row, rng: {"xs": np.ones(64)})
    with pytest.raises(AutotuneError, match="no input 'xs'; did you mean 'x'"):
        make_fixture(op, Row(), seed=0)


@pytest.mark.parametrize("change", [{"args": ("x", "y", 32)}, {"overlap": True}])
def test_any_change_to_a_launch_makes_an_entry_stale(change):
    op = op_of("y[i] = x[i];", lambda row, x: x)
    plan = op.plan(Row(), open_backend("cpu").device, Config("only"))
    changed = Plan([dataclasses.replace(plan.launches[0], **change)])
    assert fingerprint(plan) != fingerprint(changed)

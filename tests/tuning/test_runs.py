"""Whole runs: their budgets, their order, and the faults that cost only one problem."""

import dataclasses

import pytest

from autotune import Config, Work
from autotune.catalogue import Case
from autotune.store import Peaks, user_store
from autotune.tuning import candidates
from autotune.tuning.settings import Settings
from tests.tuning.fake_evaluator import BEST, DEFAULTS, GPU, OP, Sized, make_op, point


@pytest.mark.parametrize("default", [lambda *_: ["only"], lambda *_: DEFAULTS[0], lambda: DEFAULTS])
def test_a_faulty_default_fails_only_its_problem(evaluator, default):
    faulty = Case("faulty", dataclasses.replace(OP, default=default), Sized(1))
    failed, sound = evaluator.tune(faulty, Case("sound", OP, Sized()), trials=2)
    assert "TypeError" in failed.failure
    assert sound.entry


@pytest.mark.parametrize("hook", ["check", "work"])
def test_a_hook_that_returns_a_bare_number_fails_only_its_problem(evaluator, hook):
    faulty = dataclasses.replace(OP, name="faulty", **{hook: lambda problem: 2})
    bad, good = evaluator.tune(Case("bad", faulty, Sized()), Case("good", OP, Sized()), trials=1)
    assert f"{hook} must return a" in bad.failure
    assert good.entry


def test_tensors_that_are_no_signature_fail_only_their_problem(evaluator):
    faulty = Case("faulty", dataclasses.replace(OP, tensors=lambda _: None), Sized(1))
    failed, sound = evaluator.tune(faulty, Case("sound", OP, Sized()), trials=2)
    assert "Signature" in failed.failure
    assert not failed.study
    assert sound.entry


def test_a_long_search_keeps_the_compilers_fed_and_tries_each_config_once(evaluator):
    op, waiting = make_op(space={"a": range(1, 31), "b": range(1, 31)}), []
    evaluate = evaluator.evaluate

    def count(plans, slow_us, in_order):
        waiting.append(len(plans))
        return evaluate(plans, slow_us, in_order)

    evaluator.evaluate = count
    tuned = evaluator.tune(Case("case", op, Sized()), trials=201)
    assert len(evaluator.measured) == len(set(evaluator.measured)) == 201
    assert point(tuned.entry.config) == BEST
    assert min(filter(None, waiting)) > 2 * evaluator.compilers.width


def test_the_default_budget_grows_with_the_space():
    assert [Settings().budget(GPU, size) for size in (100, 400, 10**6)] == [64, 80, 88]


def test_compiling_runs_ahead_on_a_gpu_and_never_on_the_cpu(evaluator):
    evaluator.tune(trials=24)
    assert set(evaluator.prepared) > set(evaluator.measured)
    evaluator.tune(trials=24, device=dataclasses.replace(GPU, architecture="x86_64"))
    assert len(evaluator.measured) == 24
    assert not evaluator.prepared


def test_batches_grow_with_the_study(evaluator, monkeypatch):
    sizes, evaluate = [], evaluator.evaluate
    monkeypatch.setattr(
        evaluator, "evaluate", lambda p, *a, **k: sizes.append(len(p)) or evaluate(p, *a, **k)
    )
    evaluator.tune(trials=96)
    assert [size for size in sizes if size] == [4] * 8 + [8, 8, 12, 12, 16, 8]


def test_an_algorithm_that_is_far_behind_waits_until_late_in_the_study(evaluator):
    slow = make_op(space={"a": (5000,), "b": tuple(range(1, 99))}).algorithms["only"]
    op = dataclasses.replace(
        OP,
        algorithms={**OP.algorithms, "slow": slow},
        default=lambda *_: [*DEFAULTS, *(Config("only", a=a) for a in (4, 5, 6)), Config("slow")],
    )
    evaluator.tune(Case("case", op, Sized()), trials=40)
    assert [at for at in evaluator.measured if at[0] == 5000] == [(5000, 1)]
    assert len(evaluator.tune(Case("case", op, Sized()), trials=140).trials) == 140


def test_problems_share_the_clock_and_late_ones_are_left(evaluator):
    cases = [Case(f"size {size}", OP, Sized(size)) for size in (1, 2, 3)]
    assert [len(tuned.trials) for tuned in evaluator.tune(*cases, time=30)] == [11, 9, 10]
    assert all(tuned.skipped for tuned in evaluator.tune(*cases, trials=9))
    assert [(t.resumed, len(t.trials)) for t in evaluator.tune(*cases)] == [
        (11, 64),
        (9, 64),
        (10, 64),
    ]
    assert all(tuned.skipped for tuned in evaluator.tune(*cases))
    [only] = evaluator.tune(*cases, time=0.5, force=True)
    assert only.entry


def test_a_recorded_workload_is_tuned_costliest_first(evaluator):
    sizes_and_counts = {"rare": (8, 1), "frequent": (8, 100), "large": (10**6, 2)}
    cases = [Case(id, OP, Sized(size + n), count=n) for id, (size, n) in sizes_and_counts.items()]
    assert [tuned.case.id for tuned in evaluator.tune(*cases, trials=1)] == [
        "large",
        "frequent",
        "rare",
    ]


def test_a_huge_space_is_sampled_and_the_search_still_reaches_beyond_the_sample(
    evaluator, monkeypatch
):
    monkeypatch.setattr(candidates, "_SAMPLE", 300)
    case = Case("case", make_op(space=dict.fromkeys("ab", range(1, 1001))), Sized())
    sample = candidates.Candidates(case, GPU, timeout=60)
    assert len(sample) == 300
    assert BEST not in map(point, sample.configs)
    evaluator.tune(case, trials=30)
    tuned = evaluator.tune(case, trials=80)
    assert (tuned.resumed, point(tuned.entry.config)) == (30, BEST)


@pytest.mark.parametrize(("counts", "warned"), [([0, 1, 1], 0), ([1, 2, 2], 1), ([0, 1, 2], 1)])
def test_another_process_on_the_gpu_is_warned_of_once(evaluator, recwarn, counts, warned):
    seen = iter(counts)
    evaluator.other_processes = lambda: next(seen)
    evaluator.tune(Case("one", OP, Sized(1)), Case("two", OP, Sized(2)), trials=1)
    assert sum("another process is using cuda:0" in str(w.message) for w in recwarn) == warned


def test_a_peak_that_a_newer_op_needs_is_measured(evaluator, monkeypatch):
    evaluator.tune(trials=1)
    monkeypatch.setattr(evaluator, "measure_peaks", lambda: Peaks(1.0, 1.0, {"tf32": 2.0}))
    evaluator.tune(Case("no arithmetic", OP, Sized(1)), trials=1)
    assert user_store().read(GPU).peaks.tflops == {}
    newer = dataclasses.replace(OP, work=lambda problem: Work(1, "tf32"))
    evaluator.tune(Case("newer", newer, Sized(2)), trials=1)
    assert user_store().read(GPU).peaks.tflops == {"tf32": 2.0}

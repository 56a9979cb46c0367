"""What a later run makes of a study, and who else can read one."""

import dataclasses
import math
import shutil
import warnings

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

from autotune.catalogue import Case
from autotune.search import Sampler
from autotune.store import user_store
from autotune.studies.journal import load_studies
from tests.tuning.fake_evaluator import GPU, OP, Sized, make_op, points


def test_an_interrupted_run_resumes_and_measures_only_its_finalists_again(evaluator):
    evaluator.interrupt_at = 14
    with pytest.raises(KeyboardInterrupt):
        evaluator.tune(trials=30)
    before, evaluator.interrupt_at = evaluator.measured, math.inf
    tuned = evaluator.tune(trials=30)
    assert (tuned.resumed, points(tuned)[:14]) == (14, before)
    assert len(set(points(tuned))) == 30
    assert set(evaluator.measured) & set(before) <= set(evaluator.races[-1])


def test_a_winner_that_has_since_failed_is_not_called_tuned(evaluator):
    evaluator.tune(trials=2)
    evaluator.wrong = {(2, 2), (3, 1)}
    assert not evaluator.tune(trials=2, force=True).entry
    assert "y[0] is off" in evaluator.tune(trials=2).failure


def test_clearing_the_studies_in_mid_search_loses_no_winner(evaluator, monkeypatch):
    def clearing(plans, slow_us):
        shutil.rmtree(user_store().studies(GPU), ignore_errors=True)
        return try_all(plans, slow_us)

    try_all = evaluator.try_all
    monkeypatch.setattr(evaluator, "try_all", clearing)
    assert len(evaluator.tune(trials=40).trials) == 40
    assert len(user_store().read(GPU).entries) == 1
    assert not load_studies(user_store())


def test_only_a_larger_budget_or_force_reopens_a_current_problem(evaluator):
    first = evaluator.tune(trials=10)
    for settings in ({}, {"trials": 10}, {"trials": 5}):
        assert evaluator.tune(**settings).skipped
        assert not evaluator.measured
    longer = evaluator.tune(trials=20)
    assert (points(longer)[:10], len(longer.trials)) == (points(first), 20)
    forced = evaluator.tune(trials=12, force=True)
    assert (forced.resumed, len(evaluator.measured)) == (0, 12)
    evaluator.tune(sampler=Sampler.GRID)
    assert evaluator.tune(trials=10_000).skipped


def test_editing_an_algorithm_that_lost_reopens_the_problem_and_a_new_driver_does_not(evaluator):
    def with_loser(text):
        loser = make_op(text, {"a": (1,), "b": (1,)}).algorithms["only"]
        op = dataclasses.replace(OP, algorithms={**OP.algorithms, "loser": loser})
        return Case("case", op, Sized())

    assert evaluator.tune(with_loser("int old;"), trials=8).entry.config["algorithm"] == "only"
    evaluator.versions = {"driver": "new"}
    assert evaluator.tune(with_loser("int old;"), trials=8).skipped
    assert not evaluator.tune(with_loser("int newer;"), trials=8).skipped
    evaluator.versions = {"driver": "newer"}
    assert evaluator.tune(with_loser("int newer;"), trials=9).resumed == 0


def test_a_study_in_which_nothing_passed_is_not_resumed(evaluator):
    evaluator.wrong = {(2, 2), (3, 1)}
    assert "y[0] is off" in evaluator.tune(trials=2).failure
    evaluator.wrong = set()
    assert evaluator.tune(trials=2).entry


def test_optuna_and_the_report_can_read_a_study(evaluator):
    evaluator.wrong = {(3, 1)}
    tuned = evaluator.tune(Case("../a name/é", OP, Sized()), trials=12)
    [study] = load_studies(user_store())
    assert (study.id, study.op, study.problem) == ("../a name/é", "copy", {"size": 8})
    assert (study.device, study.candidates, study.trials) == (GPU, 132, tuned.trials)
    assert study.rejections == {"only: a is too large": 24}
    assert study.path.parent == user_store().studies(GPU, "copy")

    storage = JournalStorage(JournalFileBackend(str(study.path)))
    opened = optuna.load_study(study_name=None, storage=storage)
    assert opened.best_value == min(t.timing.time_us for t in tuned.trials if t.timing)
    assert opened.trials[1].params == {
        "algorithm": "only",
        "only.a": 3,
        "only.b": 1,
        "only.unused": 0,
    }
    assert opened.trials[1].user_attrs["reason"] == "y[0] is off"


def test_a_journal_cut_in_mid_line_loses_only_that_line(evaluator):
    path = evaluator.tune(trials=10).study
    path.write_bytes(path.read_bytes()[:-20])
    assert evaluator.tune(trials=12).resumed == 10
    assert len(load_studies(user_store())[0].trials) == 12


@pytest.mark.parametrize("damage", [b"not a journal\n" * 2, b"no line end", b"{}\n", b"\xff\n"])
def test_a_damaged_journal_is_kept_aside(evaluator, damage):
    path = evaluator.tune(trials=2).study
    path.write_bytes(damage)
    with warnings.catch_warnings(action="ignore"):
        assert len(evaluator.tune(trials=3, force=True).trials) == 3
    assert path.with_name(f"{path.name}.damaged-1").read_bytes() == damage
    assert len(load_studies(user_store())[0].trials) == 3

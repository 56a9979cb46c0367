"""What a later run makes of a study, and who else can read one."""

import dataclasses
import math
import shutil
import warnings

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

from autotune.catalogue import Case
from autotune.dispatch import choose
from autotune.search import Sampler
from autotune.store import user_store
from autotune.studies.journal import load_studies
from autotune.tuning.status import entry_status
from tests.tuning.fake_evaluator import BEST, GPU, OP, SPACE, Sized, Typed, make_op, point, points


def test_an_interrupted_run_resumes_and_measures_only_its_finalists_again(evaluator):
    evaluator.interrupt_at = 14
    with pytest.raises(KeyboardInterrupt):
        evaluator.tune(trials=30)
    before, evaluator.interrupt_at = evaluator.measured, math.inf
    tuned = evaluator.tune(trials=30)
    assert (tuned.resumed, points(tuned)[:14]) == (14, before)
    assert len(set(points(tuned))) == 30
    assert set(evaluator.measured) & set(before) <= set(evaluator.finals[-1])


def test_a_winner_that_has_since_failed_is_not_called_tuned(evaluator):
    evaluator.tune(trials=2)
    evaluator.wrong = {(2, 2), (3, 1)}
    assert not evaluator.tune(trials=2, force=True).entry
    assert "y[0] is off" in evaluator.tune(trials=2).failure


def test_clearing_the_studies_in_mid_search_loses_no_winner(evaluator, monkeypatch):
    def clearing(*args, **options):
        shutil.rmtree(user_store().studies(GPU), ignore_errors=True)
        return evaluate(*args, **options)

    evaluate = evaluator.evaluate
    monkeypatch.setattr(evaluator, "evaluate", clearing)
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


def garble_the_middle(lines):
    return [*lines[:20], lines[20][:30], *lines[21:]]


def miscount(lines):
    return [line.replace(b'"candidates":132', b'"candidates":"many"') for line in lines]


@pytest.mark.parametrize(
    ("edit", "resumed"),
    [
        (lambda lines: [*lines, b""], 10),
        (lambda lines: [b"\xef\xbb\xbf" + b"\r\n".join(lines) + b"\r"], 10),
        (garble_the_middle, 0),
        (miscount, 0),
    ],
    ids=["a blank line", "saved on Windows", "a garbled line", "a count that is a string"],
)
def test_an_edited_journal_is_resumed_or_else_set_aside(evaluator, recwarn, edit, resumed):
    path = evaluator.tune(trials=10).study
    path.write_bytes(b"".join(line + b"\n" for line in edit(path.read_bytes().splitlines())))
    tuned = evaluator.tune(trials=12)
    assert (tuned.resumed, len(tuned.trials)) == (resumed, 12)
    assert path.with_name(f"{path.name}.damaged-1").exists() == (not resumed) == bool(recwarn)
    assert evaluator.tune(trials=12).skipped


def test_a_full_disk_stores_nothing_and_its_candidate_is_tried_next_time(evaluator):
    whole = points(evaluator.tune(Case("other", OP, Sized(1)), sampler=Sampler.GRID, trials=8))
    user_store().path(GPU).unlink()
    evaluator.disk_full_at = 5
    assert "No space left" in evaluator.tune(sampler=Sampler.GRID, trials=8).failure
    assert not user_store().read(GPU).entries
    evaluator.disk_full_at = math.inf
    tuned = evaluator.tune(sampler=Sampler.GRID, trials=8)
    assert (tuned.resumed, points(tuned)) == (5, whole)
    assert all(trial.timing for trial in tuned.trials)


def test_an_entry_whose_config_has_become_wrong_no_longer_serves_unremarked(evaluator):
    evaluator.tune(trials=2)
    evaluator.wrong = {(2, 2), (3, 1)}
    broken = make_op("int broken;")
    assert not evaluator.tune(Case("case", broken, Sized()), trials=2).entry
    with pytest.warns(UserWarning, match=r"case failed its check .*y\[0\] is off"):
        choice = choose(broken, Sized(), GPU)
    assert (choice.origin, choice.time_us) == ("default", None)
    [entry] = user_store().read(GPU).entries
    statuses = [entry_status(entry, {"copy": op}, GPU).status for op in (broken, OP)]
    assert statuses == ["failed", "current"]


def test_a_new_comment_leaves_the_problem_tuned(evaluator):
    evaluator.tune(trials=8)
    commented = Case("case", make_op("// Why.\nint  kernel;"), Sized())
    assert evaluator.tune(commented, trials=8).skipped


def test_a_wider_space_keeps_the_winner_current_and_lets_the_search_go_on(evaluator):
    narrow = make_op(space=SPACE | {"a": (2, 3)})
    first = evaluator.tune(Case("case", narrow, Sized()), sampler=Sampler.GRID)
    assert first.entry.is_current(OP, Sized(), GPU)
    wider = evaluator.tune(trials=40)
    assert (wider.resumed, len(wider.trials)) == (len(first.trials), len(first.trials) + 40)
    assert point(wider.entry.config) == BEST


def test_a_new_field_at_its_default_keeps_the_entry_and_the_study(evaluator):
    evaluator.tune(trials=8)
    later = Case("case", dataclasses.replace(OP, problem=Typed), Typed())
    assert evaluator.tune(later, trials=8).skipped
    assert evaluator.tune(later, trials=12).resumed == 8
    assert [entry.problem for entry in user_store().read(GPU).entries] == [
        {"size": 8, "dtype": "float32"}
    ]
    assert len(load_studies(user_store())) == 1


def test_no_trials_check_and_time_a_stale_winner_without_a_search(evaluator):
    evaluator.tune(sampler=Sampler.GRID)
    edited = Case("case", make_op("int edited;"), Sized())
    entry = evaluator.tune(edited, trials=0).entry
    assert sorted(evaluator.measured) == [(2, 2), BEST]
    assert (point(entry.config), entry.is_current(edited.op, Sized(), GPU)) == (BEST, True)

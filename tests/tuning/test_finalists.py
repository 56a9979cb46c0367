"""Who is timed again after a search, and who wins."""

import pytest

from autotune.search import Sampler
from autotune.store import user_store
from autotune.studies.journal import load_studies
from tests.tuning.fake_evaluator import BEST, point


def test_the_stored_time_is_the_fresh_one_and_a_lucky_candidate_loses(evaluator):
    evaluator.lucky = {(3, 1): 1.0, BEST: 9.0}
    entry = evaluator.tune(sampler=Sampler.GRID).entry
    assert (point(entry.config), entry.time_us, entry.spread_us) == (BEST, 10.0, 0.1)


@pytest.mark.parametrize(("challenger_us", "winner"), [(9.85, BEST), (9.7, (3, 1))])
def test_the_stored_config_yields_only_to_more_than_the_noise(evaluator, challenger_us, winner):
    evaluator.tune(sampler=Sampler.GRID)
    evaluator.true = {(3, 1): challenger_us}
    assert point(evaluator.tune(trials=6, force=True).entry.config) == winner
    assert {BEST, (2, 2), (3, 1)} <= set(evaluator.finals[-1])


def test_the_stored_config_is_in_the_final_whatever_the_budget(evaluator):
    evaluator.tune(sampler=Sampler.GRID)
    assert point(evaluator.tune(trials=1, force=True).entry.config) == BEST


def test_a_finalist_that_crashes_gives_up_its_place(evaluator):
    evaluator.crashes_in_final = {BEST}
    tuned = evaluator.tune(sampler=Sampler.GRID)
    assert point(tuned.entry.config) == (8, 5)
    assert len(evaluator.finals[-1]) > 1
    [study] = load_studies(user_store())
    [failed] = [trial for trial in study.trials if not trial.timing]
    assert (point(failed.config), failed.reason) == (BEST, "as a finalist: illegal address")


def test_an_earlier_pass_is_checked_again_before_it_can_win(evaluator):
    winner = point(evaluator.tune(trials=40).entry.config)
    evaluator.wrong = {winner}
    assert point(evaluator.tune(trials=41).entry.config) != winner

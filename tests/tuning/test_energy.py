"""Choosing a winner by its energy."""

import pytest

import autotune
from autotune.search import Metric, Sampler
from autotune.store import user_store
from tests.faulty.harness import tune
from tests.tuning.fake_evaluator import BEST, GPU, point
from tests.tuning.test_impostors import FLOAT, case_of

FRUGAL = (8, 5)


def test_a_slower_config_wins_by_its_energy_and_both_figures_are_stored(evaluator):
    evaluator.watts = {FRUGAL: 150}
    evaluator.tune(sampler=Sampler.GRID, metric=Metric.ENERGY)
    [entry] = user_store().read(GPU).entries
    assert point(entry.config) == FRUGAL
    assert entry.energy_uj == pytest.approx(150 * evaluator.time_us(FRUGAL), abs=0.01)
    assert entry.fastest_energy_uj == 300 * evaluator.time_us(BEST)


def test_a_change_of_objective_chooses_again_with_no_new_search(evaluator):
    evaluator.watts = {FRUGAL: 150}
    trials = len(evaluator.tune(sampler=Sampler.GRID).trials)
    for metric, winner in ((Metric.ENERGY, FRUGAL), (Metric.TIME, BEST)):
        tuned = evaluator.tune(metric=metric)
        assert (point(tuned.entry.config), tuned.resumed) == (winner, trials)
        assert evaluator.tune(metric=metric).skipped


def test_a_stored_winner_stays_unless_it_is_beaten_by_more_than_the_noise(evaluator):
    evaluator.tune(sampler=Sampler.GRID)
    evaluator.watts = {FRUGAL: 0.995 * 300 * evaluator.time_us(BEST) / evaluator.time_us(FRUGAL)}
    assert point(evaluator.tune(metric=Metric.ENERGY).entry.config) == BEST


def test_without_a_counter_it_says_so_and_stops():
    with pytest.raises(autotune.AutotuneError, match="no energy counter"):
        autotune.tune("pool", objective="energy", device="cpu")
    assert not user_store().files()


def test_an_unknown_objective_is_refused():
    with pytest.raises(autotune.AutotuneError, match="'time' or 'energy', not 'power'"):
        autotune.tune("pool", objective="power", device="cpu")


def test_a_gpu_s_counter_gives_a_plausible_power(gpu):
    case = case_of("unaligned", {"x": FLOAT}, {"y": FLOAT}, lambda _, x: x, space=(1,))
    [tuned] = tune(gpu, case, metric=Metric.ENERGY)
    assert 5 < tuned.entry.energy_uj / tuned.entry.time_us < 2000

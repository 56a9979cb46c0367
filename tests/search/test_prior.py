"""What the model sampler gains from other studies, and how it gets over a misleading one."""

import math
import random
import statistics

import numpy as np

from autotune.contract import Config
from autotune.search import Sampler
from autotune.search.loop import run_trials
from autotune.search.model import ModelSampler
from autotune.search.prior import Prior
from autotune.search.surrogate import Surrogate, standardised, with_regrets
from autotune.studies.recorded import Recording
from tests.search.test_samplers import BEST, space_of, time_of, trial_of

SPACE = space_of()
HERE = Recording(SPACE, {config: time_of(config) for config in SPACE.configs})


def elsewhere(time, configs=SPACE.configs):
    return Recording(SPACE, {config: time(config) for config in configs})


def mean_score(trials, *priors):
    return statistics.fmean(HERE.replay(Sampler.MODEL, trials, s, priors=priors) for s in range(6))


def test_a_card_that_is_much_alike_saves_trials():
    rng = random.Random(0)
    sibling = elsewhere(lambda config: 3 * time_of(config) * rng.lognormvariate(0, 0.15))
    assert mean_score(12, sibling) > max(mean_score(12) + 0.1, 0.95)


def test_a_short_study_says_something_of_the_configs_that_it_did_not_try():
    tried = random.Random(0).sample([config for config in SPACE.configs if config != BEST], 60)
    regrets = Prior(SPACE, [elsewhere(time_of, tried).times_ms]).regrets[:, 0]
    assert regrets[SPACE.rows[BEST]] <= np.quantile(regrets, 0.05)


def test_a_long_search_tries_the_neighbours_of_the_best_before_it_doubts_the_prior():
    sampler = ModelSampler(SPACE, (), 50, 0, [HERE.times_ms])
    trials = run_trials(sampler, lambda batch, _: map(trial_of, batch))
    codes = SPACE.encode([trial.config for trial in trials])
    changes = (codes != SPACE.encode([BEST])).sum(axis=1)
    assert changes[4:12].mean() < 1.5 < changes[12:20].mean()


def test_the_model_learns_how_times_follow_regrets_whatever_the_parameters():
    regrets = np.random.default_rng(0).random((len(SPACE.configs), 1))
    scores = standardised(np.square(regrets[:, 0] - 0.5))
    tried, untried = np.split(with_regrets(SPACE.codes, regrets), [40])
    predicted = Surrogate(SPACE.columns, tried, scores[:40]).posterior(untried).mean
    assert np.corrcoef(predicted, scores[40:])[0, 1] > 0.8


def test_the_trials_overrule_a_misleading_study():
    opposite = elsewhere(lambda config: 1 / min(time_of(config), 100))
    assert mean_score(50, opposite) > 0.95


def test_a_study_with_nothing_to_say_is_no_prior():
    of_another_space = {Config("tiled", rows=3): 1.0, Config("gone"): 2.0}
    all_failed = dict.fromkeys(SPACE.configs[:9], math.inf)
    assert not Prior(SPACE, [of_another_space, all_failed, {}])

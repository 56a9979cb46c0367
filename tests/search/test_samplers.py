"""What every sampler promises, and what the model adds, on spaces whose times are formulas."""

import itertools
import math
import statistics

import optuna
import pytest

from autotune.contract import Config
from autotune.search import Sampler
from autotune.search.loop import SAMPLERS, run_trials
from autotune.search.model import ModelSampler
from autotune.search.sampler import BATCH
from autotune.search.space import Space, from_params
from autotune.search.trial import Outcome, Timing, Trial
from autotune.studies.recorded import Recording

SIZES = (1, 2, 4, 8, 16, 32, 64)
AXES = {
    "tiled": {"rows": SIZES, "columns": SIZES, "depth": (1, 2, 3, 4, 6), "order": ("a", "b", "c")},
    "flat": {"rows": (0, 1, 3), "staged": (False, True)},
    "bare": {},
}
BEST = Config("tiled", rows=16, columns=4, depth=3, order="b")


def time_of(config):
    if config.algorithm != "tiled":
        return 1.6 + 0.1 * sum(config.params.values())
    columns, depth, order, rows = config.params.values()
    if depth * rows > 128:
        return math.inf
    misses = math.log2(rows / 16), math.log2(columns / 4), math.log2(depth / 3), order != "b"
    return math.prod(1 + 0.2 * abs(miss) for miss in misses)


def space_of(axes=AXES):
    configs = (
        Config(name, **dict(zip(space, values, strict=True)))
        for name, space in axes.items()
        for values in itertools.product(*space.values())
    )
    return Space(axes, (c for c in configs if c.params.get("columns") != c.params.get("rows", 0)))


def trial_of(config, time=time_of):
    if math.isinf(time(config)):
        return Trial(config, Outcome.CRASHED)
    return Trial(config, Outcome.PASSED, Timing(time(config), 0.0))


def proposals(sampler, budget, space=None, first=(), seed=0, earlier=(), time=time_of):
    sampler = SAMPLERS[sampler](space or space_of(), first, budget, seed)
    trials = run_trials(sampler, lambda batch, _: (trial_of(c, time) for c in batch), earlier)
    return [trial.config for trial in trials]


def mean_score(sampler, trials, first=()):
    space = space_of()
    recording = Recording(space, {config: time_of(config) for config in space.configs})
    return statistics.fmean(recording.replay(sampler, trials, seed, first) for seed in range(6))


@pytest.mark.parametrize("sampler", Sampler)
def test_a_large_budget_tries_each_valid_config_once(sampler):
    space = space_of(AXES | {"tiled": dict.fromkeys(AXES["tiled"], (1, 2))})
    tried = proposals(sampler, 1000, space)
    assert sorted(map(str, tried)) == sorted(map(str, space.configs))


@pytest.mark.parametrize("sampler", Sampler)
def test_given_configs_come_first_and_the_budget_is_exact(sampler):
    first = space_of().configs[-1:-7:-1]
    tried = proposals(sampler, 23, first=[*first, first[0]])
    assert tried[:6] == first
    assert len(set(tried)) == len(tried) == 23


@pytest.mark.parametrize("sampler", [Sampler.MODEL, Sampler.TPE, Sampler.RANDOM])
def test_the_seed_decides_the_search(sampler):
    assert proposals(sampler, 20) == proposals(sampler, 20) != proposals(sampler, 20, seed=1)


@pytest.mark.parametrize("sampler", Sampler)
def test_a_continued_search_is_the_longer_search(sampler):
    whole = proposals(sampler, 8 * BATCH)
    earlier = [trial_of(config) for config in whole[: 5 * BATCH]]
    assert proposals(sampler, 8 * BATCH, earlier=earlier) == whole[5 * BATCH :]


@pytest.mark.parametrize(
    "time",
    [
        lambda config: math.inf,
        lambda config: 1.0,
        lambda config: 0.0 if config.params.get("depth") == 1 else 1.0,
        lambda config: 1.0 if config.params.get("depth") == 1 else math.inf,
    ],
    ids=["all fail", "all tie", "no time at all", "most fail"],
)
@pytest.mark.filterwarnings("error")
def test_the_model_copes_with_times_that_teach_nothing(time):
    assert len(set(proposals(Sampler.MODEL, 30, time=time))) == 30


@pytest.mark.filterwarnings("error")
def test_the_model_takes_values_of_every_kind():
    axes = {"only": {"rows": (-1, 0, 5, 2**70), "gain": (0.5, 1e-9, math.inf), "mode": (1, "x", 3)}}
    tried = proposals(Sampler.MODEL, 30, space_of(axes), time=lambda config: len(str(config)))
    assert len(set(tried)) == 30


def test_the_model_comes_far_nearer_the_optimum_than_random_search():
    assert mean_score(Sampler.MODEL, 40) > 0.95
    assert mean_score(Sampler.RANDOM, 40) < 0.85


def test_misleading_starts_do_not_trap_the_model():
    decoys = [config for config in space_of().configs if config.algorithm == "flat"]
    assert mean_score(Sampler.MODEL, 48, decoys) > 0.95


def test_a_start_beside_the_optimum_shortens_the_search():
    near = Config.from_dict(BEST.as_dict() | {"order": "a"})
    assert mean_score(Sampler.MODEL, 20, [near]) > mean_score(Sampler.MODEL, 20) + 0.05


def test_a_small_algorithm_is_not_drowned_by_a_large_one():
    starts = [config for seed in range(12) for config in proposals(Sampler.MODEL, 4, seed=seed)]
    assert sum(config.algorithm == "flat" for config in starts) > len(starts) / 4


def test_most_proposals_were_foreseen_in_time_to_compile_them():
    foreseen, hits = set(), []

    def measure(batch, likely):
        assert len(batch) >= BATCH
        hits.extend(config in foreseen for config in batch)
        foreseen.update(likely)
        return map(trial_of, batch)

    list(run_trials(ModelSampler(space_of(), (), 64, 0), measure))
    assert statistics.fmean(hits) > 0.5


def test_the_sampler_serves_a_plain_optuna_study():
    space = space_of()

    def objective(trial):
        algorithm = trial.suggest_categorical("algorithm", list(AXES))
        for name, values in AXES[algorithm].items():
            trial.suggest_categorical(f"{algorithm}.{name}", values)
        return time_of(from_params(trial.params))

    study = optuna.create_study(sampler=ModelSampler(space, (), 60, 0))
    study.optimize(objective, n_trials=60)
    assert len({from_params(trial.params) for trial in study.trials} & {*space.configs}) == 60
    assert from_params(study.best_params) == BEST

"""The search loop, which real runs and replays share."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import optuna
from optuna.trial import TrialState

from autotune.contract import Config
from autotune.tuning.search.model import ModelSampler
from autotune.tuning.search.sampler import GridSampler, RandomSampler, SpaceSampler, TpeSampler
from autotune.tuning.search.studies import frozen_trial, quiet_optuna
from autotune.tuning.settings import Sampler
from autotune.tuning.trial import Trial

Measure = Callable[[Sequence[Config], Sequence[Config]], Iterable[Trial]]
"""Tries a batch in order. It is also given the configs that are likely to come next."""

SAMPLERS: dict[Sampler, type[SpaceSampler]] = {
    Sampler.MODEL: ModelSampler,
    Sampler.TPE: TpeSampler,
    Sampler.RANDOM: RandomSampler,
    Sampler.GRID: GridSampler,
}


def search(
    sampler: SpaceSampler, measure: Measure, earlier: Iterable[Trial] = ()
) -> Iterator[Trial]:
    """Yield new trials until, with the `earlier` ones, they use up the budget or the space."""
    with quiet_optuna():
        study = optuna.create_study(sampler=sampler)
    study.add_trials(frozen_trial(sampler.space, trial) for trial in earlier)
    left = sampler.budget - len(study.get_trials(deepcopy=False))
    while left > 0 and (batch := sampler.batch(study)[:left]):
        left -= len(batch)
        asked = [study.ask(sampler.space.distributions(config.algorithm)) for config in batch]
        for running, trial in zip(asked, measure(batch, sampler.runners_up[:left]), strict=True):
            if trial.timing:
                study.tell(running, trial.timing.time_us)
            else:
                study.tell(running, state=TrialState.FAIL)
            yield trial

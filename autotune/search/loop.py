"""The ask-and-tell loop over an Optuna study, which real runs and replays share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import optuna
from optuna.trial import FrozenTrial, TrialState

from autotune.contract import Config
from autotune.search import Sampler
from autotune.search.model import ModelSampler
from autotune.search.sampler import GridSampler, RandomSampler, SpaceSampler, TpeSampler
from autotune.search.space import Space, to_params
from autotune.search.trial import Trial

Evaluate = Callable[[Sequence[Config], Sequence[Config]], Iterable[Trial]]
"""Tries a batch, in any order. It is also given the configs that are likely to come next."""

SAMPLERS: dict[Sampler, type[SpaceSampler]] = {
    Sampler.MODEL: ModelSampler,
    Sampler.TPE: TpeSampler,
    Sampler.RANDOM: RandomSampler,
    Sampler.GRID: GridSampler,
}


def run_trials(
    sampler: SpaceSampler, evaluate: Evaluate, earlier: Iterable[Trial] = (), in_flight: int = 0
) -> Iterator[Trial]:
    """Yield new trials until, with the `earlier` ones, they use up the budget or the space.

    The next batch is proposed once no more than `in_flight` configs are waiting for their trial.
    """
    with quiet_optuna():
        study = optuna.create_study(sampler=sampler)
    study.add_trials(frozen_trial(sampler.space, trial) for trial in earlier)
    left = sampler.budget - len(study.get_trials(deepcopy=False))
    asked: dict[Config, optuna.Trial] = {}
    while True:
        while left > 0 and len(asked) <= in_flight and (batch := sampler.batch(study)[:left]):
            left -= len(batch)
            asked |= {c: study.ask(sampler.space.distributions(c.algorithm)) for c in batch}
        if not asked:
            return
        for trial in evaluate([*asked], sampler.runners_up[:left]):
            if trial.timing:
                study.tell(asked.pop(trial.config), trial.timing.time_us)
            else:
                study.tell(asked.pop(trial.config), state=TrialState.FAIL)
            yield trial
            if left and len(asked) == in_flight:
                break


def frozen_trial(space: Space, trial: Trial) -> FrozenTrial:
    attributes = {"outcome": str(trial.outcome), "reason": trial.reason, "error": trial.error}
    attributes["source"] = trial.source
    if trial.resources:
        attributes |= vars(trial.resources)
    return optuna.trial.create_trial(
        state=TrialState.COMPLETE if trial.timing else TrialState.FAIL,
        value=trial.timing.time_us if trial.timing else None,
        params=to_params(trial.config),
        distributions=space.distributions(trial.config.algorithm),
        user_attrs=attributes | ({"spread_us": trial.timing.spread_us} if trial.timing else {}),
    )


@contextmanager
def quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)

"""An Optuna study over one problem's distinct, valid candidates."""

import random
from collections.abc import Callable
from typing import Any

import optuna

from autotune.contract import Config, Device, Op, Plan, Rejected
from autotune.tuning.trial import Outcome, Trial, describe


def distinct_candidates(
    op: Op[Any], problem: object, device: Device, on_trial: Callable[[Trial], None]
) -> dict[Config, Plan]:
    """The accepted configs, the default first, without those that repeat an earlier one's plan."""
    configs: dict[Plan, Config] = {}
    raised: set[Config] = set()
    for config in (*(op.default(problem, device) if op.default else ()), *op.configs()):
        try:
            config = op.complete(config)
            configs.setdefault(op.plan(problem, device, config), config)
        except Rejected:
            continue
        except Exception as error:
            if config not in raised:
                raised.add(config)
                on_trial(Trial(config, Outcome.NOT_PLANNED, reason=describe(error)))
    if not configs and not raised:
        op.default_config(problem, device)  # raises, with each algorithm's reason
    return {config: plan for plan, config in configs.items()}


class Search:
    """Proposes each candidate at most once: `first` in order, then the rest at random."""

    def __init__(self, candidates: list[Config], first: list[Config], seed: int) -> None:
        rest = [config for config in candidates if config not in first]
        random.Random(seed).shuffle(rest)
        self._queue = [*first, *rest]
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study()
        self._running: dict[Config, optuna.Trial] = {}

    def ask(self, count: int) -> list[Config]:
        batch, self._queue = self._queue[:count], self._queue[count:]
        self._running |= {config: self._study.ask() for config in batch}
        return batch

    def tell(self, trial: Trial) -> None:
        running = self._running.pop(trial.config)
        if trial.timing:
            self._study.tell(running, trial.timing.time_us)
        else:
            self._study.tell(running, state=optuna.trial.TrialState.FAIL)

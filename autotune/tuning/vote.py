"""A baseline that nobody vouches for stands only if no larger group of configs contradicts it."""

import dataclasses
from collections.abc import Iterable, Mapping

from autotune.contract import AutotuneError, Config, Plan, ResourceError
from autotune.measure.evaluator import Evaluator
from autotune.measure.fixture import Baseline, Fixture
from autotune.search.trial import Outcome, Trial

_MOST_RIVALS = 4  # Each costs a launch of every dissenter, and a large group soon shows.


def outvoting(
    evaluator: Evaluator, fixture: Fixture, plans: Mapping[Config, Plan], trials: Iterable[Trial]
) -> list[Config]:
    """Configs that were found wrong, but agree with each other and outnumber those that passed."""
    outcomes = {trial.config: trial.outcome for trial in trials}
    passed = sum(outcome is Outcome.PASSED for outcome in outcomes.values())
    dissenters = {c: plans[c] for c, outcome in outcomes.items() if outcome is Outcome.WRONG}
    for _ in range(_MOST_RIVALS):
        if len(dissenters) <= max(passed, 1):
            break
        group = _agreeing_with_first(evaluator, fixture, dissenters)
        if len(group) > max(passed, 1):
            return group
        dissenters = {config: plan for config, plan in dissenters.items() if config not in group}
    evaluator.load(fixture)
    return []


def _agreeing_with_first(
    evaluator: Evaluator, fixture: Fixture, plans: Mapping[Config, Plan]
) -> list[Config]:
    rival, *others = plans
    baseline = Baseline(rival, lambda device: plans[rival])
    try:
        evaluator.load(dataclasses.replace(fixture, expected={}, baseline=baseline))
    except ResourceError:
        raise
    except AutotuneError:  # It is wrong by any standard, as when it skips an element.
        return [rival]
    trials = (evaluator.check_quickly(config, plans[config]) for config in others)
    return [rival, *(trial.config for trial in trials if trial.outcome is Outcome.PASSED)]

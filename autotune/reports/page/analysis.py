"""What a study's trials say: which parameters mattered, and why candidates failed."""

import dataclasses
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from autotune.contract import Config, Value
from autotune.search.trial import Outcome, Trial
from autotune.studies.journal import StoredStudy

_MOST_FASTEST = 8
_NUMBER = re.compile(r"-?(?<![\w.])\d(?:\w|[.,]\d|(?<=e)[+-])*")


@dataclass(frozen=True)
class Effect:
    name: str
    share: float
    """The share of the variance in log time that this parameter explains alone."""
    best: list[tuple[Value, float]]
    """Each value that was tried, and its best time over the best of all."""


def effects(trials: Sequence[Trial], winner: Config) -> list[Effect]:
    """The effects of the algorithm and of the winner's parameters, the largest first."""
    times = {t.config: t.timing.time_us for t in trials if t.timing and t.timing.time_us > 0}
    if winner not in times:
        return []
    rivals = {config: us for config, us in times.items() if config.algorithm == winner.algorithm}
    found = [_effect("algorithm", times), *(_effect(name, rivals) for name in winner.params)]
    return sorted((e for e in found if len(e.best) > 1), key=lambda effect: -effect.share)


def failures(trials: Sequence[Trial]) -> list[tuple[Outcome, str, list[Config]]]:
    """The candidates that failed, grouped by reason, with wrong results first."""
    groups: dict[tuple[Outcome, str], list[Config]] = defaultdict(list)
    for trial in trials:
        if not trial.timing:
            groups[trial.outcome, trial.reason].append(trial.config)
    found = [(outcome, reason, configs) for (outcome, reason), configs in groups.items()]
    return sorted(found, key=lambda group: (list(Outcome).index(group[0]), -len(group[2])))


def fastest(trials: Sequence[Trial], winner: Config) -> list[Trial]:
    """The winner, then the best of the others, if their resources are known."""
    times = {t: t.timing.time_us for t in trials if t.timing and t.resources}
    return sorted(times, key=lambda trial: (trial.config != winner, times[trial]))[:_MOST_FASTEST]


def without_values(study: StoredStudy) -> StoredStudy:
    """A page is passed on, and the reason that a kernel failed can quote its user's arrays."""

    def masked(trial: Trial) -> Trial:
        ran = trial.outcome in (Outcome.WRONG, Outcome.CRASHED)
        return dataclasses.replace(trial, reason=_NUMBER.sub("…", trial.reason)) if ran else trial

    return msgspec.structs.replace(study, trials=[*map(masked, study.trials)])


def _effect(name: str, times: Mapping[Config, float]) -> Effect:
    groups: dict[Value, list[float]] = defaultdict(list)
    for config, time_us in times.items():
        groups[config.as_dict()[name]].append(math.log(time_us))
    least = min(map(min, groups.values()))
    values = sorted(groups, key=_order)
    best = [(value, math.exp(min(groups[value]) - least)) for value in values]
    return Effect(name, _explained(list(groups.values())), best)


def _order(value: Value) -> tuple[int, Any]:
    """Numbers, then names, then tuples."""
    if isinstance(value, tuple):
        return 2, [*map(_order, value)]
    return int(isinstance(value, str)), value


def _explained(groups: list[list[float]]) -> float:
    """Adjusted R²: unadjusted, a parameter would seem to matter just for having many values."""
    pooled = [x for group in groups for x in group]
    if len(pooled) == len(groups) or not (total := _squares(pooled) / (len(pooled) - 1)):
        return 0.0
    return max(0.0, 1 - sum(map(_squares, groups)) / (len(pooled) - len(groups)) / total)


def _squares(values: list[float]) -> float:
    mean = statistics.fmean(values)
    return sum((value - mean) ** 2 for value in values)

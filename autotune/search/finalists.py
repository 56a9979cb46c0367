"""Which candidates are measured again after a search, and which of them wins."""

from collections.abc import Mapping, Sequence

from autotune.contract import Config
from autotune.search import Metric
from autotune.search.trial import Timing

# How many finalists, and how far behind the fastest. A slower config may still use less energy.
_FINALISTS = {Metric.TIME: (6, 1.05), Metric.ENERGY: (12, 1.3)}
_LEAST_NOISE = 0.005  # Two timings of one config differ by more than the spread within either.
_ENERGY_NOISE = 0.01


def pick_finalists(
    times_us: Mapping[Config, float], incumbents: Sequence[Config], metric: Metric = Metric.TIME
) -> dict[Config, float]:
    """The incumbents that passed, and the fastest few, any of which may turn out to be the best."""
    most, reach = _FINALISTS[metric]
    # Configs that compile to the same code share a time, and must not crowd out the others.
    distinct = {time_us: config for config, time_us in reversed([*times_us.items()])}
    fastest = [distinct[time_us] for time_us in sorted(distinct)[:most]]
    close = [c for c in fastest[2:] if times_us[c] <= reach * times_us[fastest[0]]]
    return {c: times_us[c] for c in (*incumbents, *fastest[:2], *close) if c in times_us}


def choose_winner(timings: Mapping[Config, Timing], incumbents: Sequence[Config]) -> Config:
    """The first incumbent that the best beats by no more than the noise, else the best.

    Energy decides where it was measured, and otherwise time does.
    """
    best = min(timings, key=lambda config: timings[config].energy_uj or timings[config].time_us)
    unbeaten = (c for c in incumbents if c in timings and not _beats(timings[best], timings[c]))
    return next(unbeaten, best)


def _beats(challenger: Timing, incumbent: Timing) -> bool:
    if challenger.energy_uj and incumbent.energy_uj:
        return challenger.energy_uj < (1 - _ENERGY_NOISE) * incumbent.energy_uj
    noise_us = max(challenger.spread_us + incumbent.spread_us, _LEAST_NOISE * incumbent.time_us)
    return incumbent.time_us - challenger.time_us > noise_us

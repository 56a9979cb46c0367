"""Which candidates are timed again after a search, and which of them wins."""

from collections.abc import Mapping, Sequence

from autotune.contract import Config
from autotune.search.trial import Timing

_MOST_FINALISTS = 6
_WITHIN_REACH = 1.05
_LEAST_NOISE = 0.005  # Two timings of one config differ by more than the spread within either.


def pick_finalists(
    times_us: Mapping[Config, float], incumbents: Sequence[Config]
) -> dict[Config, float]:
    """The incumbents that passed, and the fastest few that luck alone may have put in order."""
    fastest = sorted(times_us, key=times_us.__getitem__)[:_MOST_FINALISTS]
    close = [c for c in fastest[2:] if times_us[c] <= _WITHIN_REACH * times_us[fastest[0]]]
    return {c: times_us[c] for c in (*incumbents, *fastest[:2], *close) if c in times_us}


def choose_winner(timings: Mapping[Config, Timing], incumbents: Sequence[Config]) -> Config:
    """The first incumbent that the fastest beats by no more than the noise, else the fastest."""
    fastest = min(timings, key=lambda config: timings[config].time_us)
    unbeaten = (c for c in incumbents if c in timings and not _beats(timings[fastest], timings[c]))
    return next(unbeaten, fastest)


def _beats(challenger: Timing, incumbent: Timing) -> bool:
    noise_us = max(challenger.spread_us + incumbent.spread_us, _LEAST_NOISE * incumbent.time_us)
    return incumbent.time_us - challenger.time_us > noise_us

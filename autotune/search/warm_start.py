"""The configs that a search tries first: the plugin's defaults, and winners from elsewhere."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

from autotune.contract import Config

_FROM_DEFAULTS = 8
_FROM_EACH_SOURCE = 3


@dataclass(frozen=True)
class KnownWinners:
    """Stored configs that may suit a problem, the most promising first. Stale ones count too."""

    here: list[Config] = field(default_factory=list)
    """The problem's winners on this device model: the user's, and then the shipped one."""
    elsewhere: list[Config] = field(default_factory=list)
    """The problem's winners on any model."""
    other_dtypes: list[Config] = field(default_factory=list)
    similar_problems: list[Config] = field(default_factory=list)
    studies: list[dict[Config, float]] = field(default_factory=list)
    """The times of all that was tried in the searches for a few of those winners."""


@dataclass(frozen=True)
class WarmStart:
    incumbents: list[Config]
    """What dispatch picks today, and the default. They stay unless they are clearly beaten."""
    required: list[Config]
    """The incumbents, and the problem's winners elsewhere. No budget or clock cuts them off."""
    first: list[Config]
    """The required configs and the other good guesses, in the order to try them."""
    studies: list[dict[Config, float]] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        defaults: Sequence[Config],
        known: KnownWinners,
        admit: Callable[[Sequence[Config]], list[Config]],
    ) -> Self:
        """`admit` gives those of some configs that are candidates for this problem."""

        def best_of(configs: Sequence[Config]) -> list[Config]:
            return _distinct(admit(configs))[:_FROM_EACH_SOURCE]

        stored, default = best_of(known.here)[:1], list(defaults[:1])
        required = _distinct(default, stored, best_of(known.elsewhere))
        similar = best_of(known.similar_problems)
        first = _distinct(required, best_of(known.other_dtypes), _leading(defaults), similar)
        return cls(stored + default, required, first, known.studies)


def _leading(defaults: Sequence[Config]) -> list[Config]:
    """Each algorithm's first default, and the first few. A long list would use up the budget."""
    defaults = _distinct(defaults)
    firsts = {config.algorithm: config for config in reversed(defaults)}.values()
    return _distinct([c for c in defaults if c in firsts], defaults[:_FROM_DEFAULTS])


def _distinct(*lists: Sequence[Config]) -> list[Config]:
    return list(dict.fromkeys(config for configs in lists for config in configs))

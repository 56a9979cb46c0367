"""The search over one space of configs. It knows no file, no kernel and no device.

Most of its modules import Optuna, so commands load them only when there is something to search.
"""

from enum import StrEnum


class Sampler(StrEnum):
    MODEL = "model"
    TPE = "tpe"
    RANDOM = "random"
    GRID = "grid"


class Metric(StrEnum):
    """What the winner is chosen by. The search itself always goes by time."""

    TIME = "time"
    ENERGY = "energy"

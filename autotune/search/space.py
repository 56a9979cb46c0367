"""The configs that a search may propose, as Optuna and the surrogate see them."""

import contextlib
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from optuna.distributions import BaseDistribution, CategoricalDistribution

from autotune.contract import Config, Value

Axes = Mapping[str, Mapping[str, Sequence[Value]]]
"""For each algorithm, the values that each of its parameters can take."""

_TUPLE = "tuple["

Rows = NDArray[np.intp]
"""Positions in a space's `configs`."""


@dataclass(frozen=True)
class Column:
    """The algorithm, or one parameter of every algorithm that has it."""

    name: str
    codes: Mapping[Value | None, int]
    """Numbers the values. None stands for an algorithm without the parameter."""

    @property
    def sizes(self) -> NDArray[np.float64]:
        """Each value as a number, or NaN where it is a name, or is missing."""
        return np.array(
            [
                v if isinstance(v, int | float) and math.isfinite(v) else math.nan
                for v in self.codes
            ],
            float,
        )


class Space:
    """Valid, distinct configs. More may be added, and those that are in keep their rows."""

    def __init__(self, axes: Axes, configs: Iterable[Config] = ()) -> None:
        self.axes = axes
        self.columns = _columns(axes)
        self.configs: list[Config] = []
        self.rows: dict[Config, int] = {}
        self._codes = np.empty((0, len(self.columns)), np.int32)
        self._distributions = {
            algorithm: {
                "algorithm": CategoricalDistribution(list(axes)),
                **{
                    f"{algorithm}.{name}": CategoricalDistribution([*map(_to_choice, values)])
                    for name, values in space.items()
                },
            }
            for algorithm, space in axes.items()
        }
        for config in configs:
            self.add(config)

    def __len__(self) -> int:
        return len(self.configs)

    def add(self, config: Config) -> None:
        if self.rows.setdefault(config, len(self)) == len(self):
            self.configs.append(config)

    def spans(self, config: Config) -> bool:
        """Whether the config's values lie on the axes. It need not be one of `configs`."""
        axes, params = self.axes.get(config.algorithm), config.params
        if axes is None or axes.keys() != params.keys():
            return False
        return all(params[name] in values for name, values in axes.items())

    def widen(self, around: Config) -> None:
        """Add the neighbours of a config, if this is only a sample of a larger space."""

    @property
    def codes(self) -> NDArray[np.int32]:
        """A row for each config, with the code of its value in each column."""
        if added := self.configs[len(self._codes) :]:
            self._codes = np.vstack([self._codes, self.encode(added)])
        return self._codes

    def encode(self, configs: Iterable[Config]) -> NDArray[np.int32]:
        flat = map(Config.as_dict, configs)
        return np.array([[c.codes[f.get(c.name)] for c in self.columns] for f in flat], np.int32)

    def distributions(self, algorithm: str) -> dict[str, BaseDistribution]:
        return dict(self._distributions[algorithm])


def changes(codes: NDArray[np.int32], origin: NDArray[np.int32]) -> NDArray[np.intp]:
    """In how many columns each row of `codes` differs from `origin`."""
    return np.asarray((codes != origin).sum(axis=1))


def to_params(config: Config) -> dict[str, Value]:
    """Optuna's form of a config. Two algorithms may give one name different values."""
    params = {
        f"{config.algorithm}.{name}": _to_choice(value) for name, value in config.params.items()
    }
    return {"algorithm": config.algorithm, **params}


def from_params(params: Mapping[str, Value]) -> Config:
    prefix = f"{params['algorithm']}."
    return Config.from_dict({n.removeprefix(prefix): _from_choice(v) for n, v in params.items()})


def _to_choice(value: Value) -> bool | int | float | str:
    """Optuna stores no tuple, so one becomes text such as `tuple[16, 8]`."""
    return _TUPLE + json.dumps(value)[1:] if isinstance(value, tuple) else value


def _from_choice(choice: Value) -> Value:
    if isinstance(choice, str) and choice.startswith(_TUPLE):
        with contextlib.suppress(ValueError):
            return tuple(json.loads(choice[len(_TUPLE) - 1 :]))
    return choice


def _columns(axes: Axes) -> list[Column]:
    values: dict[str, list[Value | None]] = {"algorithm": [*axes]}
    for name in dict.fromkeys(name for space in axes.values() for name in space):
        values[name] = [value for space in axes.values() for value in space.get(name, [None])]
    return [
        Column(name, {value: code for code, value in enumerate(dict.fromkeys(taken))})
        for name, taken in values.items()
    ]

"""One point of an op's search space."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

Value = bool | int | float | str | tuple[Any, ...]

_SCALARS = frozenset((bool, int, float, str))


def plain_value(value: Any) -> Any:
    """`value` with Python's numbers for NumPy's, and with tuples for lists, as JSON gives them."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    return tuple(map(plain_value, value)) if isinstance(value, tuple | list) else value


@dataclass(frozen=True, init=False)
class Config:
    """An algorithm and its parameters, as in `Config("window", tile=2, vector=4)`."""

    algorithm: str
    _params: tuple[tuple[str, Value], ...]

    def __init__(self, algorithm: str, /, **params: Value) -> None:
        if not _SCALARS.issuperset(map(type, params.values())):
            params = {name: plain_value(value) for name, value in params.items()}
        object.__setattr__(self, "algorithm", algorithm)
        object.__setattr__(self, "_params", tuple(sorted(params.items())))

    @classmethod
    def from_dict(cls, fields: Mapping[str, Value]) -> Self:
        params = dict(fields)
        return cls(str(params.pop("algorithm", "")), **params)

    @property
    def params(self) -> dict[str, Value]:
        return dict(self._params)

    def as_dict(self) -> dict[str, Value]:
        """The flat form that caches and `--json` use."""
        return {"algorithm": self.algorithm, **self.params}

    def __str__(self) -> str:
        return " ".join([self.algorithm, *(f"{name}={value}" for name, value in self._params)])

    def __repr__(self) -> str:
        params = "".join(f", {name}={value!r}" for name, value in self._params)
        return f"Config({self.algorithm!r}{params})"

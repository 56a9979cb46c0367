"""The random problems. Seeds and distribution parameters choose no kernel, so they are not here."""

import operator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from autotune import FLOATS, Signature, Tensor
from autotune.plugins.random import parameters

STATE = Tensor((4,), "uint64")
"""Seed, stream, position, and a count of thread blocks that is 0 between draws."""

_MOST_ELEMENTS = 2**42


@dataclass(frozen=True, kw_only=True)
class Draw:
    """An array of shape `size`, filled in row-major order."""

    size: tuple[int, ...]
    dtype: str = "float32"

    dtypes: ClassVar[tuple[str, ...]] = FLOATS

    def __post_init__(self) -> None:
        if self.dtype not in self.dtypes:
            raise TypeError(f"dtype must be one of {', '.join(self.dtypes)}, not {self.dtype}")
        try:
            object.__setattr__(self, "size", tuple(map(operator.index, self.size)))
        except TypeError:
            raise TypeError(f"size must be an int or a tuple of ints, not {self.size}") from None
        if min(self.size, default=0) < 0:
            raise ValueError(f"size must not be negative, but is {self.size}")
        if self.output.size > _MOST_ELEMENTS:
            raise ValueError(f"size {self.size} has more than 2^42 elements")

    @property
    def output(self) -> Tensor:
        return Tensor(self.size, self.dtype)

    @property
    def per_counter(self) -> int:
        """How many elements the four words of one Philox counter make."""
        return 2 if self.dtype == "float64" else 4

    @property
    def counters(self) -> int:
        return -(-self.output.size // self.per_counter)

    @property
    def scalars(self) -> dict[str, np.generic]:
        """The run-time arguments, with the values that tuning uses."""
        return {}

    def tensors(self) -> Signature:
        return Signature({"state": STATE}, {"y": self.output, "state": STATE}, self.scalars)


@dataclass(frozen=True, kw_only=True)
class Uniform(Draw):
    @property
    def scalars(self) -> dict[str, np.generic]:
        return parameters.uniform(0.0, 1.0, self.dtype)


@dataclass(frozen=True, kw_only=True)
class Normal(Draw):
    @property
    def scalars(self) -> dict[str, np.generic]:
        return parameters.normal(0.0, 1.0, self.dtype)


@dataclass(frozen=True, kw_only=True)
class Bernoulli(Draw):
    dtypes = (*FLOATS, "bool", "uint8")

    @property
    def per_counter(self) -> int:
        return 4

    @property
    def scalars(self) -> dict[str, np.generic]:
        return parameters.bernoulli(0.45)


@dataclass(frozen=True, kw_only=True)
class Bits(Draw):
    dtype: str = "uint32"

    dtypes = ("uint32",)

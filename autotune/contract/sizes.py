"""Sizes: checking them, and dividing by them."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_INTS = (int, np.integer)
_LARGEST_SIZE = 2**31 - 1


@dataclass(frozen=True)
class Divisor:
    """An argument for `autotune::Divisor`, which divides by `value` with one multiplication."""

    value: int

    @property
    def members(self) -> tuple[int, int, int]:
        """The value, its multiplier and its shift."""
        shift = (self.value - 1).bit_length()
        return self.value, (2**32 * (2**shift - self.value)) // self.value + 1, shift


def are_ints(sizes: object) -> bool:
    """Whether `sizes` is a tuple of Python or NumPy ints."""
    return isinstance(sizes, tuple) and all(isinstance(size, _INTS) for size in sizes)


def per_axis(name: str, value: int | Sequence[int], rank: int, least: int = 1) -> tuple[int, ...]:
    """The argument `name` as `rank` ints of at least `least`. One int stands for every axis."""
    given = value if isinstance(value, Sequence) else (value,)
    try:
        sizes = tuple(map(operator.index, given))
    except TypeError:
        wanted = "an int or a tuple of ints" if rank > 1 else "an int"
        raise TypeError(f"{name} must be {wanted}, not {value!r}") from None
    if len(sizes) not in (1, rank):
        wanted = f"one int or {rank} of them" if rank > 1 else "one int"
        raise ValueError(f"{name} must be {wanted}, not {value!r}")
    if not all(least <= size <= _LARGEST_SIZE for size in sizes):
        raise ValueError(f"{name} must be from {least} to {_LARGEST_SIZE}, not {value!r}")
    return sizes * (rank // len(sizes))

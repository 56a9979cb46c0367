"""Tunes any function that launches work, by making an op whose candidates are its calls."""

from autotune.functions.decorator import tunable

__all__ = ["tunable"]

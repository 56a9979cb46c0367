"""Tunes one kernel on its caller's arrays, by making an op of it."""

from autotune.kernels.tunable import TunableKernel

__all__ = ["TunableKernel"]

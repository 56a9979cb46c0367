"""The product in float64."""

from dataclasses import replace
from typing import Any

import numpy as np

from autotune import Device, Noise, Plan
from autotune.plugins.common.epilogue import Values
from autotune.plugins.matmul.algorithms import direct, tiled
from autotune.plugins.matmul.problems import Matmul


def product(problem: Matmul, a: Values, b: Values, **epilogue: Any) -> Values:
    y = np.empty(problem.output.shape)
    y[...] = a.astype(np.float64) @ b.astype(np.float64)
    return problem.finished(y, **epilogue)


def inputs(problem: Matmul, rng: np.random.Generator) -> dict[str, Noise]:
    """A B that keeps outputs near one, so that activations bend them, and positive variances."""
    noise = {"b": Noise(scale=max(problem.k, 1) ** -0.5)}
    return noise | {"norm_var": Noise(scale=0.4, mean=1.25)} if problem.batch_norm else noise


def on_device(problem: Matmul, device: Device) -> Plan:
    """The same for large problems, by an algorithm without tensor cores."""
    dense = replace(problem, dtype="float64", layout="nn", a_strides=(), b_strides=())
    dense = replace(dense, residual_pitch=0, y_pitch=0)
    if min(problem.m, problem.n) >= 32:
        return tiled.plan(dense, device, tile_m=128 if problem.m > 64 else 64, split=1)
    return direct.plan(dense, device, tile=(1, 1))

"""Pools and norms on slices of channels."""

import numpy as np
import pytest

import autotune
from autotune import Config
from autotune.plugins import norm, pool
from autotune.plugins.norm.problems import BatchBackward, BatchForward, GroupBackward, GroupForward
from autotune.plugins.pool.problems import AdaptiveAvgPool, MaxPool
from tests.plugins.harness import check

DENSE = {"batch": 2, "size": (19, 30), "channels": 24, "dtype": "float16"}
LAYER = DENSE | {"x_pitch": 40, "y_pitch": 64}
GRADIENTS = DENSE | {"x_pitch": 48, "grad_pitch": 40, "second_grad": True, "second_grad_pitch": 64}
SKIP = {"activation": "relu", "mask": True, "grad_residual": True}
MAX = MaxPool(**LAYER, kernel_size=3, stride=2, padding=1, return_indices=True)
GROUPS = GroupForward(**LAYER, groups=4, activation="relu", residual=True, mask=True)


@pytest.mark.parametrize(
    ("op", "problem", "config"),
    [
        (pool.ops.MAX[0], MAX, Config("window", tile=2, vector=4)),
        (pool.ops.ADAPTIVE_AVERAGE[0], AdaptiveAvgPool(**LAYER, output_size=1), Config("split")),
        (norm.ops.GROUP_FORWARD, GROUPS, Config("resident")),
        (norm.ops.FORWARD, BatchForward(**LAYER), Config("two_kernel")),
        (norm.ops.BACKWARD, BatchBackward(**GRADIENTS, activation="silu"), Config("two_kernel")),
        (norm.ops.BACKWARD, BatchBackward(**GRADIENTS, **SKIP), Config("three_kernel")),
        (norm.ops.GROUP_BACKWARD, GroupBackward(**GRADIENTS, groups=4), Config("resident")),
    ],
)
def test_the_kernels_follow_the_pitches(backend, op, problem, config):
    assert check(backend, op, problem, config).error < 1e-3


@pytest.mark.parametrize(
    ("function", "options"), [(pool.max_pool2d, (5, 1, 2)), (norm.group_norm, (2,))]
)
def test_one_slice_of_an_array_is_made_from_another(arrays, function, options):
    before = np.random.default_rng(0).standard_normal((2, 7, 6, 24), np.float32)
    whole = arrays.put(before.copy())
    x, out = whole[..., :8], whole[..., 8:16]
    problem = autotune.explain(function, x, *options, out=out).problem
    assert (problem.x_pitch, problem.y_pitch) == (24, 24)

    before[..., 8:16] = arrays.get(function(x.copy(), *options))
    assert function(x, *options, out=out) is out
    assert (arrays.get(whole) == before).all()

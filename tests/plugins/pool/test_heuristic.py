"""The configs that untuned problems get on a GPU."""

import dataclasses
import random

import pytest

from autotune import Device
from autotune.plugins.pool import ops
from autotune.plugins.pool.problems import AdaptiveAvgPool, AvgPool, MaxPool

H100 = Device("H100", "sm_90", 132, 90, 227 * 1024, 50 << 20)
IMAGE = {"batch": 8, "size": (56, 56), "channels": 64}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("side", "outputs"), [(83, 6), (11, 1)])
def test_threads_share_a_large_window_however_few_the_channels(side, outputs, dtype):
    problem = AdaptiveAvgPool(
        batch=2, size=(side, side), channels=16, output_size=outputs, dtype=dtype
    )
    assert ops.ADAPTIVE_AVERAGE[0].default_config(problem, H100).algorithm == "split"


def test_a_large_gradient_of_few_outputs_is_written_in_wide_vectors():
    problem = AdaptiveAvgPool(batch=24, size=(52, 52), channels=96, output_size=3)
    assert ops.ADAPTIVE_AVERAGE[1].default_config(problem, H100).params["vector"] == 4


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("pair", "layer"),
    [
        (ops.MAX, MaxPool(**IMAGE, kernel_size=3, stride=2, padding=1)),
        (ops.AVERAGE, AvgPool(**IMAGE, kernel_size=5, stride=1, padding=2)),
        (ops.ADAPTIVE_AVERAGE, AdaptiveAvgPool(**IMAGE, output_size=1)),
    ],
    ids=["max", "average", "global"],
)
def test_the_defaults_of_one_layer_share_few_kernels(pair, layer, dtype):
    for op in pair:
        rng, kernels = random.Random(0), set()
        for _ in range(200):
            size = rng.randint(7, 112), rng.randint(7, 112)
            problem = dataclasses.replace(layer, batch=rng.randint(1, 32), size=size, dtype=dtype)
            kernels.update(op.plan(problem, H100, op.default_config(problem, H100)).kernels)
        assert len(kernels) <= 10

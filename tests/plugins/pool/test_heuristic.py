"""The configs that untuned problems get on a GPU."""

import dataclasses
import random

import pytest

from autotune import Config, Device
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


def test_overlapping_windows_do_not_borrow_a_config_that_reuses_nothing():
    op, problem = ops.MAX[1], MaxPool(**IMAGE, kernel_size=3, stride=1, padding=1, dtype="float16")
    tiled, wide = (Config("cells", tile=t, vector=8 // t, threads=128) for t in (2, 1))
    assert op.borrows(problem, H100, op.plan(problem, H100, tiled))
    assert not op.borrows(problem, H100, op.plan(problem, H100, wide))


def test_a_config_is_borrowed_only_where_it_keeps_the_device_busy():
    op, config = ops.MAX[0], Config("window", tile=1, vector=4, threads=512)
    large, small = (
        MaxPool(batch=batch, size=(56, 56), channels=64, kernel_size=2) for batch in (256, 1)
    )
    assert op.borrows(large, H100, op.plan(large, H100, config))
    assert not op.borrows(small, H100, op.plan(small, H100, config))
    assert not op.borrows(large, H100, op.plan(large, H100, Config("direct", vector=4)))

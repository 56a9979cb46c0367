"""The weight gradient of layers with very few channels on one side."""

import dataclasses

import numpy as np
import pytest

from autotune import Config
from autotune.plugins import conv
from autotune.plugins.conv.problems import WeightGradient
from tests.plugins.conv.harness import check

CASES = {
    "stem": (
        {"size": (23, 37), "in_channels": 3, "out_channels": 40, "kernel_size": 7, "stride": 2},
        {"warps_n": 4, "pixels": 64},
    ),
    "thin_gradient": (
        {"size": (5, 6, 7), "in_channels": 22, "out_channels": 3, "kernel_size": (2, 3, 3)}
        | {"dilation": (2, 1, 1), "end_padding": (0, 1, 0)},
        {"pixels": 64, "warps_n": 2},
    ),
    "one_axis": (
        {"size": (901,), "in_channels": 4, "out_channels": 16, "kernel_size": 5, "stride": 3},
        {"tile_m": 16},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_it_matches_the_reference(backend, name):
    fields, params = CASES[name]
    problem = WeightGradient(batch=5, padding=1, dtype="float16", **fields)
    # With one multiprocessor, each block takes several K-tiles.
    device = dataclasses.replace(backend.device, multiprocessors=1)
    assert check(backend, problem, Config("patch", **params), device).error < 2**-10


@pytest.mark.parametrize(("inputs", "outputs"), [(3, 16), (16, 3)])
def test_an_infinity_reaches_only_the_weights_that_meet_it(force, inputs, outputs):
    x, grad = np.ones((4, 9, 11, inputs), np.float16), np.ones((4, 7, 9, outputs), np.float16)
    x[1, 8, 10, 2] = np.inf
    force(Config("patch", tile_m=16))
    expected = np.full((outputs, 3, 3, inputs), 4 * 7 * 9, np.float16)
    expected[:, 2, 2, 2] = np.inf
    np.testing.assert_array_equal(conv.conv2d_backward_weight(x, grad, 3), expected)

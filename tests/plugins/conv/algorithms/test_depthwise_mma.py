"""The depthwise weight gradient on tensor cores."""

import dataclasses

import numpy as np
import pytest

from autotune import Config
from autotune.plugins import conv
from autotune.plugins.conv.problems import WeightGradient
from tests.plugins.conv.harness import check

CASES = {
    "wide_window": ({"kernel_size": 7, "padding": 3}, {}),
    "strided_and_dilated": (
        {"kernel_size": (3, 2), "stride": (2, 3), "dilation": (3, 2), "padding": (1, 0)},
        {"rows": 8, "strips": 1, "octets": 2},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_it_matches_the_reference(backend, name):
    window, params = CASES[name]
    channels = {"in_channels": 40, "out_channels": 40, "groups": 40}
    problem = WeightGradient(batch=3, size=(23, 19), **channels, **window, dtype="float16")
    # With few multiprocessors, each block takes several tiles.
    device = dataclasses.replace(backend.device, multiprocessors=6)
    assert check(backend, problem, Config("depthwise_mma", **params), device).error < 2**-10


def test_an_infinity_reaches_only_the_weights_that_meet_it(force):
    x, grad = np.ones((4, 9, 11, 8), np.float16), np.ones((4, 7, 9, 8), np.float16)
    x[1, 8, 10, 2] = np.inf
    force(Config("depthwise_mma"))
    expected = np.full((8, 3, 3, 1), 4 * 7 * 9, np.float16)
    expected[2, 2, 2] = np.inf
    np.testing.assert_array_equal(conv.conv2d_backward_weight(x, grad, 3, groups=8), expected)

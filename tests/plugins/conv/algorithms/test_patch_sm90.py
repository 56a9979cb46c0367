"""The patch algorithm on wgmma. Without sm_90 it is only planned and compiled."""

import dataclasses

import numpy as np
import pytest

from autotune import Config
from autotune.backends.binaries import build
from autotune.plugins import conv
from autotune.plugins.conv import ops
from autotune.plugins.conv.problems import DataGradient, Forward
from tests.plugins.conv.harness import H100, check

BASE = Forward(batch=3, size=(37, 29), in_channels=3, out_channels=64, kernel_size=3, padding=1)
FUSED = {"batch_norm": True, "residual": True, "activation": "relu"}
CASES = {
    "stem": ({"kernel_size": 7, "stride": 2, "padding": 3, **FUSED}, {"tile_n": 64}),
    "odd_channels": ({"out_channels": 21, "bias": True}, {"width": 16, "warpgroups": 1}),
    "patches": ({"kernel_size": 4, "stride": 4, "padding": 0, "out_channels": 96}, {"tile_n": 96}),
    "skipping": ({"kernel_size": 2, "stride": 3, "in_channels": 4}, {"resident": 2}),
    "dilated_rows": ({"dilation": (2, 1), "in_channels": 8, "stride": (2, 1)}, {"tile_n": 16}),
    "wide_steps": ({"in_channels": 16, "stride": 2, "dtype": "bfloat16"}, {"warpgroups": 2}),
    "three_axes": (
        {"size": (7, 11, 19), "kernel_size": (2, 3, 3), "stride": (2, 1, 1), "in_channels": 4}
        | {"padding": 1, "end_padding": 0, "dilation": (3, 1, 1)},
        {"width": 16},
    ),
    "one_pixel": ({"batch": 1, "size": (1, 1), "in_channels": 32}, {}),
}


def case(name):
    changes, params = CASES[name]
    problem = dataclasses.replace(BASE, **{"dtype": "float16"} | changes)
    return problem, Config("hopper_patch", **params)


@pytest.mark.parametrize("name", CASES)
def test_it_compiles_without_spills(nvrtc, name):
    problem, config = case(name)
    (kernel,) = ops.FORWARD.plan(problem, H100, config).kernels
    assert build(nvrtc, kernel).spilled_bytes == 0


@pytest.mark.parametrize("name", CASES)
def test_it_matches_the_reference(sm_90, name):
    # With one multiprocessor, each warpgroup takes several tiles.
    for device in (sm_90.device, dataclasses.replace(sm_90.device, multiprocessors=1)):
        assert check(sm_90, *case(name), device).error < 2**-8


def test_a_data_gradient_runs_under_flipped_weights(sm_90):
    layer = {"in_channels": 40, "out_channels": 3, "kernel_size": 3, "padding": 1}
    problem = DataGradient(batch=3, size=(21, 13), **layer, dtype="float16")
    assert check(sm_90, problem, Config("hopper_patch")).error < 2**-8


def test_an_infinity_beside_a_window_makes_no_nan(sm_90, force):
    import cupy

    x, weight = cupy.ones((1, 11, 13, 3), "float16"), cupy.ones((16, 3, 3, 3), "float16")
    x[0, 4, 5, 0] = np.inf
    force(Config("hopper_patch"))
    expected = np.full((1, 5, 6, 16), 27, np.float16)
    expected[0, 1:3, 2] = np.inf
    np.testing.assert_array_equal(conv.conv2d(x, weight, stride=2).get(), expected)

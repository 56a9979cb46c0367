"""The steps before a convolution: in a pass of their own, and inside the Hopper kernel."""

from dataclasses import replace

import numpy as np
import pytest

from autotune import Config
from autotune.contract import Rejected
from autotune.plugins.conv import calls
from autotune.plugins.conv.problems import WithPrologue
from tests.plugins.conv.harness import DENSE, H100, NARROW, OPS, check

OP = OPS[WithPrologue]
SCALED = WithPrologue(
    batch=9,
    size=(7, 5),
    in_channels=200,
    out_channels=96,
    kernel_size=1,
    input_activation="relu",
    dtype="float16",
)
GATED = replace(SCALED, gated=True, input_activation=None)
STEPS = {"batch_norm": True, "residual": True, "activation": "silu", "y_pitch": 128}


@pytest.mark.parametrize(
    ("problem", "config"),
    [
        (WithPrologue(**DENSE, input_activation="sigmoid"), Config("direct")),
        (WithPrologue(**DENSE, gated=True, dtype="float64"), Config("direct")),
        (WithPrologue(**DENSE, x_pitch=40, dtype="bfloat16"), Config("gemm", **NARROW)),
        (replace(GATED, in_channels=7, **STEPS), Config("direct", tile_m=4, tile_n=4)),
    ],
)
def test_a_pass_of_its_own_comes_before_any_algorithm(backend, problem, config):
    assert check(backend, problem, config).error < 1e-2


@pytest.mark.parametrize("problem", [SCALED, GATED], ids=["scaled", "gated"])
@pytest.mark.parametrize(
    ("changes", "params"),
    [
        ({}, {}),
        ({"x_pitch": 256, **STEPS}, {"consumer_warpgroups": 1, "tile_n": 32, "resident": 2}),
        ({"dtype": "bfloat16"}, {"m64_tiles": 2, "tile_n": 96}),
        ({"in_channels": 8, "size": (1, 1), "batch": 150}, {}),
        ({"in_channels": 24, "size": (90, 70), "out_channels": 20}, {"tile_n": 32}),
        ({"in_channels": 40, "size": (3, 4, 5), "kernel_size": 1}, {"tma_store": True}),
        ({"in_channels": 424}, {"split": 4}),
        ({"in_channels": 2000, "size": (40, 55)}, {"cluster_m": 2, "tile_n": 128}),
    ],
)
def test_the_hopper_kernel_fuses_it(sm_90, problem, changes, params):
    window = {"stride": 1, "padding": 0, "end_padding": 0, "dilation": 1}
    layer = replace(problem, **window, **changes)
    assert check(sm_90, layer, Config("hopper_fused", **params)).error < 1e-2


@pytest.mark.parametrize("problem", [SCALED, GATED])
def test_the_untuned_choice_fuses_it_where_it_can(problem):
    assert len(OP.plan(problem, H100, OP.default_config(problem, H100)).launches) == 1


@pytest.mark.parametrize(
    "changes", [{"padding": 1}, {"groups": 2}, {"dtype": "float32"}, {"in_channels": 12}]
)
def test_other_layers_get_two_passes(changes):
    problem = replace(SCALED, **changes)
    with pytest.raises(Rejected):
        OP.plan(problem, H100, Config("hopper_fused"))
    first, *_ = OP.plan(problem, H100, OP.default_config(problem, H100)).launches
    assert first.kernel.name == "conv_prologue"


def test_the_padding_stays_zero(arrays):
    x, weight, two = (
        arrays.put(np.full(shape, 2, np.float32)) for shape in ((1, 1, 1), (1, 3, 1), 1)
    )
    options = 1, None, False, 1, 1, 1, 1, False, "relu"
    y = calls.with_prologue(None, two, two, x, weight, None, None, *options)
    assert arrays.get(y).item() == (2 * 2 + 2) * 2


@pytest.mark.parametrize("problem", [SCALED, GATED])
def test_an_activation_that_it_cannot_have_is_refused(problem):
    with pytest.raises(ValueError, match="input_activation must be one of"):
        replace(problem, input_activation="relu" if problem.gated else "leaky_relu")

"""Slices of channels as the input, the residual and the output."""

from dataclasses import replace

import numpy as np
import pytest

import autotune
from autotune import Config
from autotune.backends.arguments import ArgumentBlock
from autotune.backends.binaries import build
from autotune.contract import Rejected
from autotune.plugins import conv
from autotune.plugins.conv.problems import Forward, WeightGradient
from autotune.plugins.conv.transposed import Transposed
from tests.plugins.conv.harness import FUSED, H100, NARROW, OPS, WINDOW, check

OUTPUTS = {"residual_pitch": 40, "y_pitch": 56, "dtype": "float16", **FUSED}
LAYER = Forward(**WINDOW, in_channels=16, out_channels=24, x_pitch=48, **OUTPUTS)
POINTWISE = replace(LAYER, kernel_size=1, stride=1, padding=0)
UP = Transposed(**WINDOW, in_channels=16, out_channels=24, **OUTPUTS)
WIDE = replace(LAYER, in_channels=64, x_pitch=128, stride=1)
EMBEDDED = replace(WIDE, broadcast_residual=True)
WEIGHTS = WeightGradient(**WINDOW, in_channels=32, out_channels=24, x_pitch=80, dtype="float16")
HOPPER_WEIGHTS = [
    (WEIGHTS, Config("hopper", cluster=1)),
    (replace(WEIGHTS, stride=1), Config("hopper", cluster=1, swap=True, halo=True)),
    (replace(WEIGHTS, kernel_size=2, padding=0), Config("hopper", cluster=1, n_blocks=2)),
    (replace(WEIGHTS, out_channels=20), Config("hopper", cluster=1)),
]
HOPPER = [
    (WIDE, Config("hopper", tile_n=32)),
    (WIDE, Config("hopper", tile_n=32, halo=True)),
    (replace(WIDE, batch_norm=True), Config("hopper", tile_n=32, split=2)),
    (replace(WIDE, groups=1, dtype="float32"), Config("hopper", tile_n=32)),
    (POINTWISE, Config("hopper", tile_n=32)),
    (replace(EMBEDDED, batch_norm=True, out_channels=20), Config("hopper", tile_n=32)),
    (replace(EMBEDDED, batch_norm=True), Config("hopper", tile_n=32, halo=True)),
    (EMBEDDED, Config("hopper", tile_n=32, split=2)),
    (UP, Config("hopper", tile_n=32)),
    (replace(LAYER, in_channels=3, x_pitch=0), Config("hopper_patch", tile_n=32)),
]


@pytest.mark.parametrize(
    ("problem", "config"),
    [
        (replace(LAYER, groups=2), Config("direct", tile_m=4, tile_n=4)),
        (replace(WIDE, size=(4, 3), bias=False, residual=False), Config("direct", split=8)),
        (POINTWISE, Config("gemm", tile_m=64, tile_n=32, k_steps=2)),
        (LAYER, Config("gemm", **NARROW, split=2)),
        (LAYER, Config("patch", tile_n=32)),
        (replace(LAYER, in_channels=24, groups=24), Config("depthwise")),
        (EMBEDDED, Config("direct", tile_m=4, tile_n=4)),
        (replace(EMBEDDED, out_channels=7), Config("gemm", **NARROW, split=2)),
        (EMBEDDED, Config("patch", tile_n=32)),
        (replace(EMBEDDED, in_channels=24, groups=24), Config("depthwise")),
        (replace(UP, stride=1), Config("patch", tile_n=32)),
        (UP, Config("gemm", tile_m=64, tile_n=32, k_steps=2)),
        (replace(WEIGHTS, groups=2), Config("direct", tile_m=4, tile_n=4)),
        (WEIGHTS, Config("gemm", **NARROW)),
        (replace(WEIGHTS, kernel_size=1, stride=1, padding=0), Config("gemm", **NARROW)),
        *(pytest.param(*case, marks=pytest.mark.gpu) for case in HOPPER + HOPPER_WEIGHTS),
    ],
)
def test_each_algorithm_follows_the_pitches(backend, problem, config):
    if config.algorithm.startswith("hopper") and backend.device.capability != 90:
        pytest.skip("it needs sm_90")
    assert check(backend, problem, config).error < 1e-3


@pytest.mark.parametrize(("problem", "config"), [HOPPER[0], *HOPPER[-5:-2], HOPPER[-1]])
def test_the_hopper_kernels_compile_for_slices(nvrtc, problem, config):
    signature, plan = problem.tensors(), OPS[type(problem)].plan(problem, H100, config)
    for launch in plan.launches:
        parameters = build(nvrtc, launch.kernel).parameters
        block = ArgumentBlock(launch, parameters, signature.tensors, signature.scalars)
    assert "y" in block.writable


@pytest.mark.parametrize(("problem", "config"), HOPPER_WEIGHTS)
def test_a_weight_gradients_tensor_map_steps_over_the_other_channels(problem, config):
    plan = OPS[WeightGradient].plan(problem, H100, config)
    args = [arg for launch in plan.launches for arg in launch.args]
    (x,) = (arg for arg in args if isinstance(arg, autotune.TensorMap) and arg.tensor == "x")
    assert (x.shape[0], min(x.strides)) == (32, 2 * 80)


@pytest.mark.parametrize(("outputs", "groups", "pitch"), [(12, 1, 40), (4, 1, 0), (16, 16, 0)])
def test_a_weight_gradient_takes_a_slice(arrays, outputs, groups, pitch):
    rng = np.random.default_rng(0)
    whole, grad = (arrays.put(rng.standard_normal((2, 5, 6, n), np.float32)) for n in (40, outputs))
    x, options = whole[..., 8:24], {"padding": 1, "groups": groups}
    problem = autotune.explain(conv.conv2d_backward_weight, x, grad, 3, **options).problem
    got, expected = (conv.conv2d_backward_weight(y, grad, 3, **options) for y in (x, x.copy()))
    assert problem.x_pitch == pitch
    np.testing.assert_allclose(arrays.get(got), arrays.get(expected), atol=1e-4)


def test_an_algorithm_that_needs_dense_rows_refuses_a_slice():
    with pytest.raises(Rejected, match="slice of channels"):
        OPS[Forward].plan(replace(LAYER, in_channels=8), H100, Config("hopper_patch", tile_n=32))


@pytest.mark.parametrize("fields", [{"x_pitch": 8}, {"y_pitch": 48.0}, {"residual_pitch": -8}])
def test_a_pitch_is_checked(fields):
    with pytest.raises(ValueError, match=next(iter(fields))):
        replace(LAYER, **fields)


def test_a_slice_that_a_call_would_copy_is_the_dense_problem():
    recorded = replace(LAYER, dtype="float32", y_pitch=28)
    assert (recorded.y_pitch, replace(recorded, dtype="float16").y_pitch) == (28, 0)


@pytest.mark.parametrize(("channels", "pitch"), [(4, 12), (3, 0)])
def test_a_block_builds_its_concatenation_in_one_array(arrays, channels, pitch):
    rng = np.random.default_rng(0)
    before = rng.standard_normal((2, 5, 6, 3 * channels), np.float32)
    weight = arrays.put(rng.standard_normal((channels, 3, 3, channels), np.float32))
    whole = arrays.put(before.copy())
    x, residual, out = (whole[..., at * channels : (at + 1) * channels] for at in (1, 0, 2))
    expected = conv.conv2d(x.copy(), weight, padding=1, residual=residual.copy())
    options = {"padding": 1, "residual": residual, "out": out}

    problem = autotune.explain(conv.conv2d, x, weight, **options).problem
    assert (problem.x_pitch, problem.residual_pitch, problem.y_pitch) == (pitch,) * 3
    assert conv.conv2d(x, weight, **options) is out
    assert (arrays.get(whole)[..., : 2 * channels] == before[..., : 2 * channels]).all()
    np.testing.assert_allclose(arrays.get(out), arrays.get(expected), atol=1e-5)


def test_a_slice_of_the_wrong_width_is_named():
    x, weight = np.ones((1, 4, 4, 8), np.float32), np.ones((16, 1, 1, 8), np.float32)
    with pytest.raises(ValueError, match="out must have shape"):
        conv.conv2d(x, weight, out=np.ones((1, 4, 4, 8), np.float32)[..., :4])


@pytest.mark.parametrize("batch", [0, 1, 3])
@pytest.mark.parametrize("channels", [4, 3])
def test_a_residual_of_one_pixel_is_added_to_every_pixel(arrays, batch, channels):
    rng = np.random.default_rng(0)
    shapes = (batch, 5, 6, 2), (channels, 3, 3, 2), (batch, 1, 1, 8)
    x, weight, rows = (arrays.put(rng.standard_normal(shape, np.float32)) for shape in shapes)
    residual = rows[..., 4 : 4 + channels]
    expected = arrays.get(conv.conv2d(x, weight)) + arrays.get(residual)
    got = conv.conv2d(x, weight, residual=residual)
    np.testing.assert_allclose(arrays.get(got), expected, atol=1e-5)

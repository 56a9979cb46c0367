"""Inputs that have broken other convolution libraries."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from autotune import Config, explain
from autotune.plugins import conv
from autotune.plugins.conv import ops
from autotune.plugins.conv.problems import DataGradient, Forward
from autotune.plugins.conv.transposed import Transposed

DIRECT = Config("direct")
GEMM = Config("gemm", tile_m=16, tile_n=16, warps_k=4, k_steps=2)
SPLIT = Config("gemm", tile_m=16, tile_n=16, warps_k=4, k_steps=2, split=2)
PATCH = Config("patch", tile_n=16, pixels=16)


def configs(*choices):
    names = [config.algorithm + "-split" * (config is SPLIT) for config in choices]
    return pytest.mark.parametrize("config", choices, ids=names)


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def ones(*shape):
    return np.ones(shape, np.float32)


@configs(DIRECT, GEMM)
def test_inputs_that_no_window_covers_get_a_gradient_of_zero(arrays, force, config):
    force(config)
    out = arrays.put(np.full((1, 11, 1), np.nan, np.float32))
    grad, weight = arrays.put(ones(1, 2, 1)), arrays.put(ones(1, 4, 1))
    conv.conv1d_backward_data(grad, weight, 11, stride=4, out=out)
    assert_array_equal(arrays.get(out).ravel(), [1] * 8 + [0] * 3)


@configs(DIRECT, GEMM)
def test_the_data_gradient_of_groups_with_a_stride(arrays, force, config):
    force(config)
    window = {"stride": (2, 3), "padding": 1, "groups": 3}
    problem = DataGradient(size=(8, 9), in_channels=12, out_channels=72, kernel_size=3, **window)
    grad, weight = noise(*problem.output.shape), noise(*problem.weight.shape)
    got = conv.conv2d_backward_data(arrays.put(grad), arrays.put(weight), (8, 9), **window)
    assert_allclose(arrays.get(got), ops.DATA_GRADIENT.reference(problem, grad, weight), 0, 3e-5)


@pytest.mark.parametrize("channels", [1, 3, 7, 17, 45, 90])
def test_channels_that_no_wide_vector_divides(backend, arrays, force, channels):
    if not backend.device.is_gpu:  # a GPU's default is a tensor-core kernel already
        force(GEMM if channels > 7 else PATCH)
    both = {"in_channels": 2 * channels, "out_channels": 2 * channels}
    problem = Forward(size=(5, 4), **both, kernel_size=3, groups=2, dtype="float16")
    x, weight = (noise(*t.shape, dtype=np.float16) for t in (problem.input, problem.weight))
    got = conv.conv2d(arrays.put(x), arrays.put(weight), groups=2)
    assert_allclose(arrays.get(got), ops.FORWARD.reference(problem, x, weight), 2**-10, 1e-4)


def test_views_give_the_result_of_a_fresh_copy(arrays):
    weight = arrays.put(noise(8, 3, 3, 8))
    shifted = arrays.put(noise(1 + 2 * 6 * 6 * 8))[1:].reshape(2, 6, 6, 8)
    for view in (shifted, shifted[:, ::-1]):
        got, expected = conv.conv2d(view, weight), conv.conv2d(view.copy(), weight)
        assert_allclose(arrays.get(got), arrays.get(expected), 0, 2e-5)
    grad = arrays.module.broadcast_to(arrays.put(noise(8)), (2, 4, 4, 8))
    got, expected = (conv.conv2d_backward_data(g, weight, 6) for g in (grad, grad.copy()))
    assert_array_equal(arrays.get(got), arrays.get(expected))


@configs(DIRECT, GEMM, PATCH)
def test_float32_keeps_the_bits_that_tf32_drops(arrays, force, config):
    force(config)
    x = arrays.put(ones(1, 4, 4, 64) + 2**-12)
    identity = arrays.put(np.eye(64, dtype=np.float32).reshape(64, 1, 1, 64))
    assert_array_equal(arrays.get(conv.conv2d(x, identity)), 1.000244140625)
    if config is GEMM:
        assert_array_equal(arrays.get(conv.conv2d(x, identity, allow_tf32=True)), 1)


@configs(DIRECT, GEMM, SPLIT, PATCH)
def test_an_infinity_stays_one_and_harms_no_other_output(arrays, force, config):
    force(config)
    x, weight, bias = noise(1, 6, 7, 11), np.abs(noise(5, 3, 3, 11)) + 0.1, noise(5)
    x[0, 2, 3, 4] = np.inf
    x[0, 5, 0, 0] = np.finfo(np.float32).max  # which rounds to an infinite TF32
    weight[..., 0] = 0.5
    problem = Forward(size=(6, 7), in_channels=11, out_channels=5, kernel_size=3, padding=1)
    with np.errstate(invalid="ignore"):
        expected = ops.FORWARD.reference(problem, x, weight, bias)
    assert np.isposinf(expected).sum() == 9 * 5
    got = conv.conv2d(*map(arrays.put, (x, weight, bias)), padding=1)
    assert_allclose(arrays.get(got), expected, 1e-6, 2e-5)


def check_an_infinite_weight(arrays, channels, dtype=np.float32, groups=1, kernel=3, **window):
    """A finite weight that dwarfs the rest shows which outputs the infinite one reaches."""
    x = np.abs(noise(2, 6, 7, channels, dtype=dtype)) + dtype(0.5)
    weight = noise(channels, kernel, kernel, channels // groups, dtype=dtype) / dtype(8)
    geometry = {"in_channels": channels, "out_channels": channels, "kernel_size": kernel}
    problem = Transposed(batch=2, size=(6, 7), groups=groups, **geometry, **window)
    corners = (1, 0, 0, 0), (channels - 1, -1, -1, -1)
    marked = weight.astype(np.float64)
    for corner in corners:
        marked[corner], weight[corner] = 1e30, np.inf
    expected = ops.TRANSPOSED.reference(problem, x, marked)
    expected = np.where(expected > 1e20, np.inf, expected)
    x, weight = arrays.put(x), arrays.put(weight)
    results = [conv.conv_transpose2d(x, weight, groups=groups, **window)]
    if dtype == np.float32 and "output_padding" not in window:
        size = problem.out_size
        results.append(conv.conv2d_backward_data(x, weight, size, groups=groups, **window))
    for got in results:
        assert_allclose(arrays.get(got), expected, 2e-3, 2e-3)


@pytest.mark.parametrize(
    ("config", "layer"),
    [
        (DIRECT, {"stride": 2, "dilation": 3, "output_padding": 2}),
        (GEMM, {"stride": 2, "padding": 1, "dtype": np.float16}),
        (PATCH, {"padding": 1, "dtype": np.float16}),
        (Config("depthwise"), {"groups": 8, "stride": 2, "padding": 1}),
        (Config("depthwise"), {"groups": 8, "dilation": 2}),
    ],
    ids=lambda value: getattr(value, "algorithm", ""),
)
def test_an_infinite_weight_harms_no_output_that_it_does_not_reach(arrays, force, config, layer):
    force(config)
    check_an_infinite_weight(arrays, 8, **layer)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("stride", [1, 2])
def test_nor_does_it_on_wgmma(sm_90, force, dtype, stride):
    import cupy

    def first_on_wgmma(op, problem, device):
        return next(c for c in op.default(problem, device) if c.algorithm == "hopper")

    force(first_on_wgmma)
    arrays = SimpleNamespace(put=cupy.asarray, get=cupy.asnumpy)
    check_an_infinite_weight(arrays, 64, dtype, stride=stride, padding=1)


def test_an_infinity_reaches_only_the_depthwise_weights_that_meet_it(arrays):
    x = ones(1, 7, 7, 4)
    x[0, 6, 6, 1] = np.inf
    expected = np.full((4, 3, 3, 1), 25, np.float32)
    expected[1, 2, 2] = np.inf
    got = conv.conv2d_backward_weight(arrays.put(x), arrays.put(ones(1, 5, 5, 4)), 3, groups=4)
    assert_array_equal(arrays.get(got), expected)


@pytest.mark.parametrize("activation", ["relu", "relu6"])
def test_a_nan_passes_through_an_activation(arrays, activation):
    x = arrays.put(np.float32([np.nan, -1, 7]).reshape(1, 3, 1))
    got = conv.conv1d(x, arrays.put(ones(1, 1, 1)), activation=activation)
    assert_array_equal(arrays.get(got).ravel(), [np.nan, 0, 7 if activation == "relu" else 6])


@pytest.mark.parametrize("groups", [1, 4])
def test_a_batch_of_none(arrays, groups):
    x, weight = arrays.put(ones(0, 5, 5, 4)), arrays.put(ones(4, 3, 3, 4 // groups))
    y = conv.conv2d(x, weight, groups=groups)
    assert y.shape == (0, 3, 3, 4)
    assert explain(conv.conv2d, x, weight, groups=groups).origin == "default"
    assert conv.conv2d_backward_data(y, weight, 5, groups=groups).shape == x.shape
    conv.conv2d_backward_weight(x, y, 3, groups=groups, out=weight)
    assert_array_equal(arrays.get(weight), 0)


def test_weights_may_change_between_calls(arrays):
    x, weight = arrays.put(ones(1, 3, 1)), arrays.put(ones(1, 1, 1))
    conv.conv1d(x, weight)
    weight *= 2
    assert_array_equal(arrays.get(conv.conv1d(x, weight)), 2)


@pytest.mark.parametrize(
    ("channels", "groups"), [(64, 1), (4, 1), (64, 64)], ids=["gemm", "patch", "depthwise"]
)
def test_a_tensor_of_more_than_2_to_the_32_elements(gpu, channels, groups):
    cupy = pytest.importorskip("cupy")
    if gpu.free_bytes() < 24e9:
        pytest.skip("the GPU has too little memory")
    x = cupy.zeros((2**32 // (256 * 256 * channels) + 1, 256, 256, channels), np.float16)
    x[-1] = cupy.asarray(noise(256, 256, channels, dtype=np.float16))
    weight = cupy.asarray(noise(channels, 3, 3, channels // groups, dtype=np.float16))
    y, alone = (conv.conv2d(part, weight, padding=1, groups=groups)[-1] for part in (x, x[-1:]))
    assert_allclose(y.get(), alone.get(), 2**-9, 1e-3)
    del x, y
    cupy.get_default_memory_pool().free_all_blocks()

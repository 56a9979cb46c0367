"""Sizes at the extremes, and calls that are refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from autotune import Config, explain
from autotune.measure.peaks import reads_of
from autotune.plugins.resize import interpolate, interpolate_backward, ops
from autotune.plugins.resize.problems import Resize, ResizeGradient
from tests.plugins.harness import check

IMAGE = np.ones((1, 4, 6, 3), np.float32)
FIELDS = {"batch": 2, "size": (13, 11), "channels": 3, "mode": "bicubic"}


def test_a_scale_factor_places_the_outputs_as_well_as_counting_them(arrays):
    ramp = arrays.put(np.arange(5, dtype=np.float32).reshape(1, 5, 1))
    by_factor = arrays.get(interpolate(ramp, scale_factor=0.5, mode="linear"))
    assert_array_equal(by_factor.ravel(), [0.5, 2.5])
    assert_array_equal(arrays.get(interpolate(ramp, 2, mode="linear")).ravel(), [0.75, 3.25])


@pytest.mark.parametrize(
    ("mode", "factors", "wanted"),
    [
        ("nearest", (1.2,), [0, 0, 1, 2]),
        ("nearest", (2, 1.2), [0, 1, 2, 3]),
        ("nearest", (2, 2, 1.2), [0, 0, 1, 2]),
        ("bilinear", (1.2, 1.2), [0, 1, 2, 3]),
        ("bilinear", (2, 1.2), [0, 3 / 4, 19 / 12, 29 / 12]),
    ],
)
def test_a_factor_that_keeps_a_size_is_obeyed_where_cuda_obeys_it(arrays, mode, factors, wanted):
    ramps = np.broadcast_to(np.arange(4.0), (1, *[4] * len(factors)))[..., np.newaxis].copy()
    y = arrays.get(interpolate(arrays.put(ramps), scale_factor=factors, mode=mode))
    assert_allclose(y[..., 0], np.broadcast_to(wanted, y.shape[:-1]))


def test_the_far_end_of_a_long_axis_is_placed_exactly(arrays):
    stripes = (np.arange(300_000) % 2).astype(np.float32)
    y = arrays.get(interpolate(arrays.put(stripes.reshape(1, -1, 1)), 700_001, mode="linear"))
    centres = (np.arange(700_001) + 0.5) * 300_000 / 700_001 - 0.5
    assert_allclose(y.ravel(), np.interp(centres, np.arange(300_000), stripes), atol=1e-6)


def test_an_image_that_keeps_its_size_is_copied(arrays):
    x = IMAGE.copy()
    x[0, 1, 2] = -np.inf
    assert_array_equal(arrays.get(interpolate(arrays.put(x), (4, 6), mode="bicubic")), x)


def test_the_gradient_of_one_pixel_adds_up_a_very_long_span(arrays):
    grad = arrays.put(np.full((1, 200_000, 1), 0.1, np.float32))
    assert_allclose(arrays.get(interpolate_backward(grad, 1, mode="linear")), 20_000, rtol=1e-6)


def test_an_empty_batch_gives_an_empty_result(arrays):
    x = arrays.put(IMAGE[:0])
    assert interpolate(x, 5, mode="bilinear").shape == (0, 5, 5, 3)
    assert interpolate_backward(x, 2, mode="bilinear").shape == (0, 2, 2, 3)


@pytest.mark.parametrize(("first", "channels", "pitch"), [(8, 8, 24), (1, 3, 5), (2, 1, 3)])
def test_a_slice_of_channels_is_written_in_place(arrays, first, channels, pitch):
    x = arrays.put(np.random.default_rng(0).standard_normal((2, 4, 6, channels), np.float32))
    whole = arrays.module.zeros((2, 8, 12, pitch), np.float32)
    options = {"size": (8, 12), "mode": "bilinear", "out": whole[..., first : first + channels]}
    assert explain(interpolate, x, **options).problem.pitch == pitch
    interpolate(x, **options)
    wanted = np.zeros(whole.shape, np.float32)
    wanted[..., first : first + channels] = arrays.get(interpolate(x, (8, 12), mode="bilinear"))
    assert_allclose(arrays.get(whole), wanted, 1e-6, 1e-6)


@pytest.mark.huge
def test_the_last_image_of_a_tensor_above_two_to_the_31(arrays):
    last = np.random.default_rng(0).standard_normal((1, 64, 64, 256)).astype(np.float16)
    x = arrays.module.zeros((2049, *last.shape[1:]), np.float16)  # untouched pages cost no memory
    x[-1:] = last = arrays.put(last)
    calls = [lambda x: interpolate(x, 2, mode="bilinear")]
    if arrays.module is not np:  # On the host, touching 4 GB takes too long for a test.
        calls.append(lambda x: interpolate(x, (65, 67), mode="bicubic"))
        calls.append(lambda x: interpolate_backward(x, (65, 67), mode="bilinear"))
        calls.append(lambda x: interpolate_backward(x, 9, mode="bicubic"))
    for call in calls:
        assert_allclose(arrays.get(call(x)[-1:]), arrays.get(call(last)), 2e-3, 1e-4)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_the_nearest_gradient_goes_to_the_pixel_that_was_copied(arrays, mode):
    for inputs, outputs in np.random.default_rng(0).integers(1, 3000, (40, 2)).tolist():
        numbers = arrays.put(np.arange(inputs, dtype=np.float32).reshape(1, -1, 1))
        copied = interpolate(numbers, outputs, mode=mode)
        counts = interpolate_backward(arrays.module.ones_like(copied), inputs, mode=mode)
        wanted = np.bincount(arrays.get(copied).ravel().astype(int), minlength=inputs)
        assert_array_equal(arrays.get(counts).ravel(), wanted)


@pytest.mark.parametrize("factor", [1 / 7, 0.1428572])
def test_outputs_on_or_near_pixels_leave_the_others_little_gradient(backend, factor):
    problem = ResizeGradient(**FIELDS | {"size": (50, 31), "mode": "lanczos"}, scale_factor=factor)
    assert check(backend, ops.BACKWARD, problem, Config("banded")).error < 1e-6


def test_a_factor_that_the_sizes_imply_makes_the_same_problem():
    assert Resize(**FIELDS, scale_factor=2) == Resize(**FIELDS, output_size=(26, 22))
    assert ResizeGradient(**FIELDS, scale_factor=1.5).scale_factor == (1.5, 1.5)


def test_the_limit_counts_only_the_rows_and_sectors_that_hold_taps():
    def reads(channels, **options):
        problem = Resize(batch=1, size=(64, 64), channels=channels, output_size=16, **options)
        return reads_of(ops.FORWARD, problem) / problem.input.nbytes

    assert (reads(2), reads(8), reads(8, mode="bilinear")) == (1 / 4, 1 / 16, 1 / 4)
    assert reads(8, mode="bilinear", antialias=True) == reads(8, mode="bicubic") == 1


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, ValueError, "either size or scale_factor"),
        ({"size": 2, "scale_factor": 2}, ValueError, "either size or scale_factor"),
        ({"size": 0}, ValueError, "size must be from 1"),
        ({"size": (2, 2, 2)}, ValueError, "size must be one int or 2"),
        ({"size": 2.5}, TypeError, "size must be an int"),
        ({"scale_factor": 0.1}, ValueError, r"would make size \(4, 6\) into \(0, 0\)"),
        ({"scale_factor": 1e308}, ValueError, "would make size"),
        ({"scale_factor": float("nan")}, ValueError, "positive and finite"),
        ({"scale_factor": "2"}, TypeError, "scale_factor must be a number"),
        ({"scale_factor": (1, 2, 3)}, ValueError, "one number or 2"),
        ({"size": 2, "mode": "area"}, ValueError, "mode must be one of nearest"),
        ({"size": 2, "mode": "linear"}, ValueError, "cannot resize 2 axes.*bilinear"),
        ({"size": 2, "align_corners": False}, ValueError, "align_corners does not apply"),
        ({"size": 2, "mode": "lanczos", "align_corners": True}, ValueError, "does not apply"),
        ({"size": 2, "antialias": True}, ValueError, "antialias needs bilinear"),
    ],
)
def test_bad_options_are_named(options, error, message):
    with pytest.raises(error, match=message):
        interpolate(IMAGE, **options)


def test_bad_arrays_are_named():
    with pytest.raises(ValueError, match=r"x must have shape \(batch, \*size, channels\)"):
        interpolate(IMAGE[0, 0], 2)
    with pytest.raises(ValueError, match="x's spatial size must be from 1"):
        interpolate(IMAGE[:, :0], 2)
    with pytest.raises(TypeError, match="not uint8"):
        interpolate_backward(IMAGE.astype(np.uint8), 2)
    with pytest.raises(ValueError, match=r"into \(6, 6\), not \(4, 6\)"):
        interpolate_backward(IMAGE, 3, scale_factor=2)

"""The fused batch norm and activations."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from autotune import Config
from autotune.dispatch import choose
from autotune.plugins import conv
from autotune.plugins.common.epilogue import ACTIVATIONS, pytorch_activation
from autotune.plugins.conv import ops
from autotune.plugins.conv.problems import Forward
from autotune.plugins.conv.transposed import Transposed
from autotune.store import Store, read_results, shipped_store, write_results
from tests.plugins.conv.harness import DENSE, FAMILY, check


@pytest.mark.parametrize("activation", [name for name in ACTIVATIONS if "relu" not in name])
@pytest.mark.parametrize(("dtype", "rounding"), [("float16", 2**-10), ("float32", 1e-6)])
def test_an_activation_is_right_far_from_zero_and_keeps_a_nan(arrays, activation, dtype, rounding):
    torch = pytest.importorskip("torch")

    x = np.array([np.nan, -6e4, -100, -20, -3, -1e-3, 0, 2.9, 19, 21, 50, 100, 6e4], dtype)
    one = arrays.put(np.ones((1, 1, 1), dtype))
    got = conv.conv1d(arrays.put(x.reshape(1, -1, 1)), one, activation=activation)
    expected = pytorch_activation(activation)(torch.tensor(x).double())
    assert_allclose(arrays.get(got).ravel(), expected, rounding, 1e-7)


def test_the_scalars_and_the_norms_tensors_may_change_between_calls(arrays):
    x, one = arrays.put(np.float32([[[-2], [6]]])), arrays.put(np.ones((1, 1, 1), "float32"))
    mean, var = arrays.put(np.float32([2])), arrays.put(np.float32([3]))

    def call(eps, slope):
        norm = mean, var, None, None, eps
        y = conv.conv1d(x, one, batch_norm=norm, activation="Leaky_ReLU", negative_slope=slope)
        return arrays.get(y).ravel()

    assert_allclose(call(1, 0.5), [-1, 2], 1e-6)
    mean += 4
    assert_allclose(call(13, 3), [-6, 0], 1e-6)


def test_a_scale_that_float16_cannot_hold_is_applied_in_float32(arrays):
    x = arrays.put(np.full((1, 2, 4), 2**14, "float16"))
    weight = arrays.put(np.full((1, 1, 4), 2**14, "float16"))
    norm = [arrays.put(np.float32([value])) for value in (0, 2**60)]
    got = conv.conv1d(x, weight, batch_norm=(*norm, None, None, 0.0))
    assert_array_equal(arrays.get(got), 1)


@pytest.mark.parametrize("kind", [Forward, Transposed])
def test_the_epilogue_follows_a_k_split_through_the_workspace(backend, kind):
    fields = DENSE | {"in_channels": 72, "size": (4, 3), "stride": 1}
    problem = kind(**fields, bias=True, batch_norm=True, residual=True, activation="leaky_relu")
    assert check(backend, problem, Config("direct", split=8)).error < 1e-6


def test_a_layer_with_a_norm_borrows_the_config_of_the_plain_layer():
    results = read_results(Store(FAMILY.catalog.parents[1] / "cache").files()[0])
    write_results(shipped_store().path(results.device), results)
    entries = [entry for entry in results.entries if entry.op == "conv"]
    assert entries
    for entry in entries[::8]:
        plain = Forward(**entry.problem)
        fused = dataclasses.replace(plain, batch_norm=True, residual=True, activation="hardswish")
        assert choose(ops.FORWARD, fused, results.device).config == Config.from_dict(entry.config)

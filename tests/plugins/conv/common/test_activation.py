import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_array_less

from autotune.plugins import conv
from autotune.plugins.common.epilogue import pytorch_activation

torch = pytest.importorskip("torch")

APPROXIMATED = ["gelu", "gelu_tanh", "silu", "hardswish", "hardsigmoid", "mish", "sigmoid"]


def ours_and_exact(arrays, x, activation):
    one = arrays.put(np.ones((1, 1, 1), np.float16))
    y = conv.conv1d(arrays.put(x.reshape(1, -1, 1)), one, activation=activation)
    exact = pytorch_activation(activation)(torch.from_numpy(x).double())
    return arrays.get(y).ravel(), exact.numpy()


@pytest.mark.parametrize("activation", APPROXIMATED)
def test_every_finite_float16_gets_nearly_the_nearest_result(arrays, activation):
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    y, exact = ours_and_exact(arrays, every[np.isfinite(every)], activation)
    spacing = 2.0 ** (np.floor(np.log2(np.maximum(abs(exact), 2**-14))) - 10)
    assert_array_less(abs(y - exact) / spacing, 0.7)  # Rounding alone accounts for 0.5.


@pytest.mark.parametrize("activation", APPROXIMATED)
def test_nan_and_infinity_pass_as_in_pytorch(arrays, activation):
    x = np.array([np.nan, np.inf, -np.inf], np.float16)
    assert_array_equal(*ours_and_exact(arrays, x, activation))

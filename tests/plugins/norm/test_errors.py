"""What the functions say of calls that they cannot serve."""

import numpy as np
import pytest

from autotune.plugins import norm
from autotune.plugins.norm.problems import ACTIVATIONS

X, CHANNEL = np.ones((2, 3, 5, 4), np.float32), np.ones(4, np.float32)
FORWARD = {"x": X, "running_mean": CHANNEL.copy(), "running_var": CHANNEL.copy(), "training": True}
BACKWARD = {"grad": X, "x": X, "mean": CHANNEL, "invstd": CHANNEL, "training": True}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": X[:1, :1, :1]}, "more than one value for each channel"),
        ({"x": CHANNEL}, r"x must have shape \(batch, ..., channels\)"),
        ({"x": X.astype(np.int32)}, "x must have dtype"),
        ({"x": X.transpose(0, 3, 1, 2).copy()}, "move axis 1 of x to the end"),
        ({"weight": np.ones(5, np.float32)}, "weight"),
        ({"weight": CHANNEL.astype(np.float64)}, "weight"),
        ({"running_var": None}, "running_var"),
        ({"running_var": FORWARD["running_mean"]}, "running_"),
        ({"running_mean": None, "running_var": None, "training": False}, "unless in training"),
        ({"momentum": None}, "needs num_batches_tracked"),
        ({"momentum": "0.1"}, "momentum must be a number"),
        ({"eps": 0}, "eps must be above 0"),
        ({"activation": "tanh"}, "activation must be None or one of"),
        ({"activation": "silu", "return_mask": True}, "a mask is for"),
        ({"residual": X[:1]}, "residual"),
    ],
)
def test_forward(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        norm.batch_norm(**FORWARD | change)
    assert (FORWARD["running_mean"] == 1).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"grad": X[:1]}, "grad"),
        ({"mean": None}, "mean"),
        *(
            ({"activation": name, "return_grad_residual": True}, "needs residual or mask")
            for name in ACTIVATIONS
        ),
        ({"activation": "relu", "mask": np.ones(X.shape, np.uint8)}, "mask"),
    ],
)
def test_backward(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        norm.batch_norm_backward(**BACKWARD | change, weight=None, bias=None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_groups": 3}, "3 groups do not divide the 4 channels on the last axis"),
        ({"num_groups": 0}, "groups must be"),
        *(({"num_groups": n}, "num_groups must be an int") for n in (None, 2.0, True, CHANNEL)),
        ({"x": X[:, :1, :1], "num_groups": 4}, "more than one value"),
        ({"x": X.transpose(0, 3, 1, 2).copy()}, "move axis 1 of x to the end"),
        ({"weight": CHANNEL[:2]}, "weight"),
        ({"eps": -1}, "eps must be at least 0"),
        ({"eps": float("nan")}, "eps must be at least 0"),
        ({"residual": X[:1]}, "residual"),
    ],
)
def test_group_norm(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        norm.group_norm(**{"x": X, "num_groups": 2, "weight": CHANNEL} | change)


def test_the_statistics_of_another_kind_of_norm_are_refused():
    of_groups = np.ones((2, 2), np.float32)
    with pytest.raises(ValueError, match="mean"):
        norm.instance_norm_backward(X, X, of_groups, of_groups, None, None)
    with pytest.raises(ValueError, match="mean"):
        norm.group_norm_backward(X, X, CHANNEL, CHANNEL, 2, None, None)

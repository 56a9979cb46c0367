"""Small, awkward problems. Between them, every algorithm is accepted."""

from dataclasses import replace
from typing import Any

from autotune.plugins.conv.problems import DataGradient, Forward, WeightGradient, WithPrologue
from autotune.plugins.conv.transposed import Transposed

_GROUPED: dict[str, Any] = {
    "batch": 2,
    "size": (9, 7),
    "in_channels": 48,
    "out_channels": 40,
    "kernel_size": (3, 2),
    "stride": (2, 1),
    "padding": (1, 0),
    "dilation": (1, 2),
    "groups": 2,
}
_ODD: dict[str, Any] = {
    "size": (4, 5, 6),
    "in_channels": 3,
    "out_channels": 7,
    "kernel_size": (2, 3, 2),
    "stride": (1, 2, 3),
    "padding": (0, 2, 1),
    "end_padding": (1, 0, 0),
    "dtype": "bfloat16",
}
_DEPTHWISE: dict[str, Any] = {
    "batch": 2,
    "size": (13, 11),
    "in_channels": 12,
    "out_channels": 12,
    "kernel_size": (3,),
    "padding": (2, 1),
    "dilation": (2, 1),
    "groups": 12,
    "dtype": "float16",
}
_WIDE: dict[str, Any] = {
    "size": (12, 11),
    "in_channels": 64,
    "out_channels": 96,
    "kernel_size": (3,),
    "padding": (1,),
    "dtype": "tf32",
}

_POINTWISE: dict[str, Any] = {"size": (24, 23), "kernel_size": (1,)}
_NORM: dict[str, Any] = {"batch_norm": True, "norm_float32": True}
_SLICED: dict[str, Any] = {"residual": True, "residual_pitch": 192, "y_pitch": 104}
_RESIDUAL_LAST: dict[str, Any] = {"activation": "silu", "residual_last": True}

FORWARD = (
    Forward(**_GROUPED, bias=True, residual=True, activation="silu"),
    Forward(**_ODD),
    Forward(**_DEPTHWISE, stride=(1, 2), bias=True, activation="relu6"),
    Forward(**_WIDE),
    replace(Forward(**_WIDE), dtype="float16", **_NORM, residual=True, activation="hardswish"),
    Forward(**_POINTWISE, in_channels=256, out_channels=48, residual=True),
    replace(Forward(**_WIDE), in_channels=3, stride=(2, 2), bias=True, dtype="bfloat16"),
    replace(Forward(**_WIDE), dtype="bfloat16", x_pitch=80, **_SLICED, **_RESIDUAL_LAST),
)
_FUSED: dict[str, Any] = {"batch": 5, "size": (7, 6), "kernel_size": (1,), "out_channels": 40}
WITH_PROLOGUE = (
    WithPrologue(**_ODD, input_activation="silu", bias=True),
    WithPrologue(**_DEPTHWISE, gated=True),
    WithPrologue(**_FUSED, in_channels=200, gated=True, dtype="bfloat16", **_NORM, residual=True),
    WithPrologue(**_FUSED, in_channels=88, x_pitch=96, input_activation="relu", dtype="float16"),
    replace(WithPrologue(**_WIDE), in_channels=8, dtype="float16"),
)
DATA_GRADIENT = (
    *(DataGradient(**fields) for fields in (_GROUPED, _ODD, _DEPTHWISE, _WIDE)),
    replace(DataGradient(**_WIDE), in_channels=80, out_channels=32, dtype="float32"),
)
TRANSPOSED = (
    Transposed(**_GROUPED, output_padding=(1, 1), bias=True, activation="leaky_relu"),
    Transposed(**_DEPTHWISE, **_NORM, norm_weight=False, activation="sigmoid"),
    replace(Transposed(**_WIDE), in_channels=32, **_SLICED, activation="mish"),
)
WEIGHT_GRADIENT = (
    *(WeightGradient(**fields) for fields in (_GROUPED, _ODD, _DEPTHWISE)),
    replace(WeightGradient(**_WIDE), dtype="float16"),
    WeightGradient(**_POINTWISE, in_channels=128, out_channels=64, dtype="bfloat16"),
    replace(WeightGradient(**_DEPTHWISE), in_channels=24, out_channels=24, groups=24),
    replace(WeightGradient(**_WIDE), in_channels=3, out_channels=40, dtype="bfloat16"),
)

"""Small, awkward problems. Each costs several compiles, so each differs in many ways at once."""

from autotune.plugins.norm.problems import Backward, Forward

FORWARD = (
    Forward(
        batch=3,
        size=(19, 11),
        channels=72,
        dtype="bfloat16",
        activation="relu",
        residual=True,
        mask=True,
        counted=True,
    ),
    Forward(batch=5, channels=263, activation="hardswish", counted=True, cumulative=True),
)
BACKWARD = (
    Backward(
        batch=3,
        size=(19, 11),
        channels=72,
        dtype="float16",
        activation="relu",
        mask=True,
        second_grad=True,
        grad_residual=True,
    ),
    Backward(batch=2, size=(301,), channels=7, activation="hardswish"),
)

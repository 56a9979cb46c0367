"""Small, awkward problems. Each costs several compiles, so each differs in many ways at once."""

from autotune.plugins.norm.problems import BatchBackward, BatchForward, GroupBackward, GroupForward

FORWARD = (
    BatchForward(
        batch=3,
        size=(19, 11),
        channels=72,
        dtype="bfloat16",
        activation="relu",
        residual=True,
        mask=True,
        counted=True,
    ),
    BatchForward(batch=5, channels=263, activation="hardswish", counted=True, cumulative=True),
)
BACKWARD = (
    BatchBackward(
        batch=3,
        size=(19, 11),
        channels=72,
        dtype="float16",
        activation="relu",
        mask=True,
        second_grad=True,
        grad_residual=True,
    ),
    BatchBackward(batch=2, size=(301,), channels=7, activation="hardswish"),
)
GROUP_FORWARD = (
    GroupForward(
        batch=3,
        size=(19, 11),
        channels=120,
        groups=12,
        dtype="bfloat16",
        activation="silu",
        residual=True,
    ),
)
GROUP_BACKWARD = (
    GroupBackward(
        batch=3,
        size=(5, 7, 9),
        channels=21,
        groups=7,
        activation="leaky_relu",
        mask=True,
        second_grad=True,
        grad_residual=True,
    ),
)

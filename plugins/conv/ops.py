"""The family's three ops: the forward pass and its two gradients."""

import math
from collections.abc import Iterator

from autotune import Config, Device, Op, Tolerance, Work
from autotune.plugins.conv import depthwise, direct, gemm, patch, peers, reference, samples
from autotune.plugins.conv.problems import Conv, DataGradient, Forward, WeightGradient

_TOLERANCES = {
    "float32": Tolerance(l2=3e-6),
    "tf32": Tolerance(relative=1e-3, floor=4e-3, l2=1e-3),
}


def _default(conv: Conv, device: Device) -> Iterator[Config]:
    if conv.is_depthwise:
        if not isinstance(conv, WeightGradient):
            yield from depthwise.default(conv, device)
    elif device.is_gpu:  # the host only imitates tensor cores
        if isinstance(conv, Forward):
            yield from patch.default(conv, device)
        yield from gemm.default(conv, device)
    yield from direct.default(conv, device)


def _check(conv: Conv) -> Tolerance:
    return _TOLERANCES.get(conv.dtype, Tolerance())


def _work(conv: Conv) -> Work:
    operations = 2 * conv.batch * math.prod(conv.out_size) * conv.weight.size
    if conv.is_depthwise:  # it has no matrix for a tensor core
        return Work(operations, "float64" if conv.dtype == "float64" else "float32")
    return Work(operations, "tf32x3" if conv.dtype == "float32" else conv.dtype)


FORWARD = Op(
    "conv",
    Forward,
    Forward.tensors,
    reference.forward,
    {
        "direct": direct.ALGORITHM,
        "gemm": gemm.algorithm(),
        "patch": patch.ALGORITHM,
        "depthwise": depthwise.ALGORITHM,
    },
    default=_default,
    inputs=reference.scaled_weights,
    check=_check,
    work=_work,
    samples=samples.FORWARD,
    peers=peers.peers,
)
DATA_GRADIENT = Op(
    "conv_backward_data",
    DataGradient,
    DataGradient.tensors,
    reference.data_gradient,
    {"direct": direct.ALGORITHM, "gemm": gemm.algorithm(), "depthwise": depthwise.ALGORITHM},
    default=_default,
    check=_check,
    work=_work,
    samples=samples.DATA_GRADIENT,
    peers=peers.peers,
)
WEIGHT_GRADIENT = Op(
    "conv_backward_weight",
    WeightGradient,
    WeightGradient.tensors,
    reference.weight_gradient,
    {"direct": direct.ALGORITHM, "gemm": gemm.algorithm(long_reduction=True)},
    default=_default,
    check=_check,
    work=_work,
    samples=samples.WEIGHT_GRADIENT,
    peers=peers.peers,
)

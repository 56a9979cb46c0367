"""The family's three ops: the forward pass and its two gradients."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

from autotune import AutotuneError, Config, Device, Op, Tolerance, Work
from autotune.plugins.conv import (
    depthwise,
    direct,
    gemm,
    hopper,
    hopper_gradient,
    patch,
    peers,
    reference,
    samples,
)
from autotune.plugins.conv.problems import Conv, DataGradient, Forward, WeightGradient

_TOLERANCES = {
    "float32": Tolerance(l2=3e-6),
    "tf32": Tolerance(relative=1e-3, floor=4e-3, l2=1e-3),
}


def _default(conv: Conv, device: Device) -> Iterator[Config]:
    """The few likeliest configs of each algorithm that suits the problem."""
    shortlists: list[tuple[Callable[[Any, Device], Iterator[Config]], int]] = []
    if conv.is_depthwise:
        if not isinstance(conv, WeightGradient):
            shortlists = [(depthwise.ranked, 8)]
    elif device.is_gpu:  # the host only imitates tensor cores
        shortlists = [(gemm.ranked, 6)]
        if isinstance(conv, Forward):
            if conv.group_inputs <= 32:
                shortlists.insert(0 if conv.group_inputs <= 16 else 1, (patch.ranked, 4))
            shortlists.insert(0, (hopper.default, 4))
        elif isinstance(conv, DataGradient):
            shortlists.insert(0, (hopper_gradient.default, 4))

    def accepted(config: Config) -> bool:
        try:
            return bool(_OPS[type(conv)].plan(conv, device, config))
        except AutotuneError:
            return False

    for ranked, count in (*shortlists, (direct.ranked, 1)):
        yield from itertools.islice(filter(accepted, ranked(conv, device)), count)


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
        "hopper": hopper.ALGORITHM,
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
    {
        "direct": direct.ALGORITHM,
        "gemm": gemm.algorithm(),
        "depthwise": depthwise.ALGORITHM,
        "hopper": hopper_gradient.ALGORITHM,
    },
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

ALL: tuple[Op[Any], ...] = (FORWARD, DATA_GRADIENT, WEIGHT_GRADIENT)
_OPS = {op.problem: op for op in ALL}

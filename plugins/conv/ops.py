"""The ops: the forward pass, also with a prologue, its two gradients, and its transpose."""

import dataclasses
import math
from typing import Any

from autotune import Algorithm, Config, Device, Op, Plan, Tolerance, Work
from autotune.plugins.common.product import TOLERANCES
from autotune.plugins.conv import device_reference, peers, reference, samples, transposed
from autotune.plugins.conv.algorithms.depthwise import forward as depthwise
from autotune.plugins.conv.algorithms.depthwise import weight_gradient as depthwise_weights
from autotune.plugins.conv.algorithms.depthwise import weight_gradient_mma as depthwise_mma
from autotune.plugins.conv.algorithms.direct import plan as direct
from autotune.plugins.conv.algorithms.implicit_gemm import plan as gemm
from autotune.plugins.conv.algorithms.patch import plan as patch
from autotune.plugins.conv.algorithms.patch import plan_sm90 as patch_sm90
from autotune.plugins.conv.algorithms.patch import weight_gradient as patch_weights
from autotune.plugins.conv.algorithms.wgmma_sm90 import forward as wgmma
from autotune.plugins.conv.algorithms.wgmma_sm90 import weight_gradient_configs as wgmma_weights
from autotune.plugins.conv.common import flip, padded, patchify, prologue, slices
from autotune.plugins.conv.estimate import estimate_ns
from autotune.plugins.conv.heuristic import Heuristic
from autotune.plugins.conv.problems import Conv, DataGradient, Forward, WeightGradient, WithPrologue

# A prologue rounds its result, which costs float16 what TF32 costs float32.
_ROUNDED_INPUT = {
    "float16": Tolerance(floor=4e-3, l2=1e-3),
    "bfloat16": Tolerance(floor=3.2e-2, l2=8e-3),
}


def _plan(conv: Conv, device: Device, config: Config) -> Plan:
    op: Op[Any] = WITH_PROLOGUE if isinstance(conv, WithPrologue) else _OPS[conv.name]
    return op.plan(conv, device, config)


_HEURISTIC = Heuristic(_plan)


def _estimate(conv: object, device: Device, plan: Plan) -> float:
    return estimate_ns(plan, device) if device.is_gpu else math.inf  # The models are of a GPU.


def _algorithms(given: dict[str, Algorithm]) -> dict[str, Algorithm]:
    return {
        name: dataclasses.replace(algorithm, estimate=_estimate)
        for name, algorithm in slices.algorithms(patchify.algorithms(given)).items()
    }


def _check(conv: Conv | transposed.Transposed) -> Tolerance:
    return TOLERANCES.get(conv.dtype, Tolerance())


def _work(conv: Conv) -> Work:
    operations = 2 * conv.batch * math.prod(conv.out_size) * conv.weight.size
    if conv.is_depthwise:  # a depthwise layer has no GEMM for tensor cores
        return Work(operations, "float64" if conv.dtype == "float64" else "float32")
    return Work(operations, "tf32x3" if conv.dtype == "float32" else conv.dtype)


FORWARD = Op(
    "conv",
    Forward,
    Forward.tensors,
    reference.forward,
    _algorithms(
        {
            "direct": direct.ALGORITHM,
            "gemm": gemm.algorithm(),
            "patch": patch.ALGORITHM,
            "depthwise": depthwise.ALGORITHM,
            "hopper": padded.algorithm(wgmma.ALGORITHM),
            "hopper_patch": patch_sm90.ALGORITHM,
        }
    ),
    default=_HEURISTIC.defaults,
    inputs=reference.inputs,
    check=_check,
    work=_work,
    samples=samples.FORWARD,
    peers=peers.peers,
    device_reference=device_reference.plan,
)
WITH_PROLOGUE = Op(
    "conv_with_prologue",
    WithPrologue,
    WithPrologue.tensors,
    reference.with_prologue,
    {name: prologue.algorithm(each) for name, each in FORWARD.algorithms.items()}
    | {"hopper_fused": dataclasses.replace(wgmma.ALGORITHM, estimate=_estimate)},
    default=_HEURISTIC.defaults,
    inputs=reference.inputs,
    check=lambda conv: _ROUNDED_INPUT.get(conv.dtype) or _check(conv),
    work=_work,
    samples=samples.WITH_PROLOGUE,
    peers=peers.peers,
    device_reference=device_reference.plan,
)
DATA_GRADIENT = Op(
    "conv_backward_data",
    DataGradient,
    DataGradient.tensors,
    reference.data_gradient,
    _algorithms(
        {
            "direct": direct.ALGORITHM,
            "gemm": gemm.algorithm(),
            "depthwise": depthwise.ALGORITHM,
            "patch": flip.algorithm(patch.ALGORITHM),
            "hopper_patch": flip.algorithm(patch_sm90.ALGORITHM),
            "hopper": padded.algorithm(wgmma.ALGORITHM),
        }
    ),
    default=_HEURISTIC.defaults,
    check=_check,
    work=_work,
    samples=samples.DATA_GRADIENT,
    peers=peers.peers,
    device_reference=device_reference.plan,
)
WEIGHT_GRADIENT = Op(
    "conv_backward_weight",
    WeightGradient,
    WeightGradient.tensors,
    reference.weight_gradient,
    _algorithms(
        {
            "direct": direct.ALGORITHM,
            "gemm": gemm.algorithm(long_reduction=True),
            "depthwise": depthwise_weights.ALGORITHM,
            "depthwise_mma": depthwise_mma.ALGORITHM,
            "patch": patch_weights.ALGORITHM,
            "hopper": wgmma_weights.ALGORITHM,
        }
    ),
    default=_HEURISTIC.defaults,
    check=_check,
    work=_work,
    samples=samples.WEIGHT_GRADIENT,
    peers=peers.peers,
    device_reference=device_reference.plan,
)
TRANSPOSED = Op(
    "conv_transpose",
    transposed.Transposed,
    transposed.Transposed.tensors,
    reference.transposed,
    {name: transposed.algorithm(each) for name, each in DATA_GRADIENT.algorithms.items()},
    default=lambda conv, device: _HEURISTIC.defaults(conv.gradient, device),
    inputs=reference.inputs,
    check=_check,
    work=lambda conv: _work(conv.gradient),
    samples=samples.TRANSPOSED,
    peers=peers.peers,
    device_reference=device_reference.plan,
)

ALL: tuple[Op[Any], ...] = (FORWARD, DATA_GRADIENT, WEIGHT_GRADIENT, TRANSPOSED, WITH_PROLOGUE)
_OPS: dict[str, Op[Any]] = {op.problem.name: op for op in (FORWARD, DATA_GRADIENT, WEIGHT_GRADIENT)}

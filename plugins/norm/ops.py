"""The family's two ops, which share their algorithms."""

from typing import Any

from autotune import Device, Op, Plan
from autotune.plugins.norm import heuristic, peers, reference, samples
from autotune.plugins.norm.algorithms import ALGORITHMS
from autotune.plugins.norm.problems import Backward, Forward, Problem


def _resembles_default(norm: Problem, device: Device, plan: Plan) -> bool:
    op: Op[Any] = FORWARD if isinstance(norm, Forward) else BACKWARD
    default = op.plan(norm, device, op.default_config(norm, device))
    return heuristic.resembles(norm, device, plan, default)


FORWARD: Op[Forward] = Op(
    "batch_norm",
    Forward,
    Forward.tensors,
    reference.forward,
    ALGORITHMS,
    default=heuristic.default,
    borrows=_resembles_default,
    inputs=reference.forward_inputs,
    samples=samples.FORWARD,
    peers=peers.forward_peers,
    rereads=lambda norm: ["x"] if norm.training else [],
)
BACKWARD: Op[Backward] = Op(
    "batch_norm_backward",
    Backward,
    Backward.tensors,
    reference.backward,
    ALGORITHMS,
    default=heuristic.default,
    borrows=_resembles_default,
    inputs=reference.backward_inputs,
    samples=samples.BACKWARD,
    peers=peers.backward_peers,
    rereads=lambda norm: ["x", "grad"] if norm.training else [],
)

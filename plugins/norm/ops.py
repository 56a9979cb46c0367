"""The family's ops, which share their algorithms."""

from collections.abc import Sequence
from typing import Any

from autotune import Op
from autotune.plugins.norm import heuristic, peers, reference, samples
from autotune.plugins.norm.algorithms import ALGORITHMS, read_twice
from autotune.plugins.norm.problems import (
    Backward,
    BatchBackward,
    BatchForward,
    Forward,
    GroupBackward,
    GroupForward,
)


def _forward(name: str, problem: type[Forward], examples: Sequence[Forward]) -> Op[Forward]:
    return Op(
        name,
        problem,
        Forward.tensors,
        reference.forward,
        ALGORITHMS,
        default=heuristic.default,
        inputs=reference.forward_inputs,
        samples=examples,
        peers=peers.forward_peers,
        rereads=read_twice,
    )


def _backward(name: str, problem: type[Backward], examples: Sequence[Backward]) -> Op[Backward]:
    return Op(
        name,
        problem,
        Backward.tensors,
        reference.backward,
        ALGORITHMS,
        default=heuristic.default,
        inputs=reference.backward_inputs,
        samples=examples,
        peers=peers.backward_peers,
        rereads=read_twice,
    )


FORWARD = _forward("batch_norm", BatchForward, samples.FORWARD)
BACKWARD = _backward("batch_norm_backward", BatchBackward, samples.BACKWARD)
GROUP_FORWARD = _forward("group_norm", GroupForward, samples.GROUP_FORWARD)
GROUP_BACKWARD = _backward("group_norm_backward", GroupBackward, samples.GROUP_BACKWARD)
BY_PROBLEM: dict[type, Op[Any]] = {
    op.problem: op for op in (FORWARD, BACKWARD, GROUP_FORWARD, GROUP_BACKWARD)
}

"""The family's eight ops: four kinds of pool, forward and backward."""

from collections.abc import Sequence
from typing import Any, TypeVar

from autotune import Op, Tolerance
from autotune.plugins.pool import backward, forward, heuristic, peers, reference, samples
from autotune.plugins.pool.problems import (
    AdaptiveAvgPool,
    AdaptiveMaxPool,
    AvgPool,
    MaxPool,
    Pool,
    backward_tensors,
    forward_tensors,
)

Kind = TypeVar("Kind", bound=Pool)


def _ops(name: str, kind: type[Kind], awkward: Sequence[Kind]) -> tuple[Op[Kind], Op[Kind]]:
    forward_op = Op(
        name,
        kind,
        forward_tensors,
        reference.max_forward if kind.is_max else reference.average_forward,
        forward.ALGORITHMS,
        default=heuristic.forward,
        check=lambda pool: Tolerance(relative=0, floor=0) if pool.is_max else Tolerance(),
        samples=awkward,
        peers=peers.forward_peers,
    )
    backward_op = Op(
        f"{name}_backward",
        kind,
        backward_tensors,
        reference.max_backward if kind.is_max else reference.average_backward,
        backward.ALGORITHMS,
        default=heuristic.backward,
        inputs=reference.random_indices if kind.is_max else None,
        samples=awkward,
        peers=peers.backward_peers,
    )
    return forward_op, backward_op


MAX = _ops("max_pool", MaxPool, samples.MAX)
AVERAGE = _ops("avg_pool", AvgPool, samples.AVERAGE)
ADAPTIVE_AVERAGE = _ops("adaptive_avg_pool", AdaptiveAvgPool, samples.ADAPTIVE_AVERAGE)
ADAPTIVE_MAX = _ops("adaptive_max_pool", AdaptiveMaxPool, samples.ADAPTIVE_MAX)

ALL: tuple[Op[Any], ...] = (*MAX, *AVERAGE, *ADAPTIVE_AVERAGE, *ADAPTIVE_MAX)

"""The family's four ops."""

from typing import Any

from autotune import Op, Tolerance
from autotune.plugins.reduce import algorithms, heuristic, reference
from autotune.plugins.reduce.peers import peers
from autotune.plugins.reduce.problems import Extreme, Max, Min, Sum, TopK, tensors

_EXACT = Tolerance(relative=0, floor=0)


def _extreme(name: str, kind: type[Extreme], samples: list[Extreme]) -> Op[Extreme]:
    return Op(
        name,
        kind,
        tensors,
        reference.extreme,
        algorithms.TOTALS,
        default=heuristic.total,
        check=lambda problem: _EXACT,
        samples=samples,
        peers=peers,
    )


SUM = Op(
    "reduce_sum",
    Sum,
    tensors,
    reference.total,
    algorithms.TOTALS,
    default=heuristic.total,
    samples=[
        Sum(shape=(3, 4099), dtype="float16"),
        Sum(shape=(2, 131, 8), axis=1, dtype="bfloat16"),
    ],
    peers=peers,
)
MAX = _extreme(
    "reduce_max",
    Max,
    [
        Max(shape=(3, 4099), dtype="float16", return_indices=True),
        Max(shape=(131, 3), axis=0, dtype="float32", return_indices=True),
    ],
)
MIN = _extreme(
    "reduce_min",
    Min,
    [Min(shape=(5, 1031), dtype="float64"), Min(shape=(2, 131, 7), axis=1, dtype="float16")],
)
TOPK = Op(
    "topk",
    TopK,
    tensors,
    reference.topk,
    algorithms.TOPK,
    default=heuristic.topk,
    check=lambda problem: _EXACT,
    samples=[
        TopK(shape=(2, 1031), k=5, dtype="float16"),
        TopK(shape=(2, 131, 3), axis=1, k=1, largest=False),
    ],
    peers=peers,
)

ALL: tuple[Op[Any], ...] = (SUM, MAX, MIN, TOPK)

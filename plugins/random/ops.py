"""The family's four ops."""

from collections.abc import Callable
from typing import Any

from autotune import Op, Tolerance
from autotune.plugins.random import fill, peers, reference
from autotune.plugins.random.problems import Bernoulli, Bits, Draw, Normal, Uniform

# A normal is one rounding to its dtype, and this much of the scale, away from float64.
_ROUNDING = {"float64": 2**-50, "float32": 2**-21, "float16": 2**-11, "bfloat16": 2**-8}
_SAMPLE_SIZES = ((70_001,), (3, 1367), (5,))


def _tolerance(draw: Draw) -> Tolerance:
    if not isinstance(draw, Normal):
        return Tolerance(relative=0, floor=0, same_bits=True)
    floor = 1e-13 if draw.dtype == "float64" else 2e-5
    return Tolerance(relative=_ROUNDING[draw.dtype], floor=floor, same_bits=True)


def _op(name: str, kind: type[Draw], answer: Callable[..., Any], *dtypes: str) -> Op[Any]:
    return Op(
        name,
        kind,
        kind.tensors,
        answer,
        fill.algorithms(kind),
        default=fill.default,
        inputs=reference.random_state,
        check=_tolerance,
        samples=[kind(size=s, dtype=d) for s, d in zip(_SAMPLE_SIZES, dtypes, strict=True)],
        peers=peers.peers,
    )


ALL = (
    _op("uniform", Uniform, reference.uniform, "bfloat16", "float32", "float64"),
    _op("normal", Normal, reference.normal, "float16", "float64", "float32"),
    _op("bernoulli", Bernoulli, reference.bernoulli, "bool", "float16", "float64"),
    _op("random_bits", Bits, reference.bits, "uint32", "uint32", "uint32"),
)

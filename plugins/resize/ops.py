"""The family's two ops."""

from typing import Any

import numpy as np

from autotune import Op, Tolerance
from autotune.plugins.resize import algorithms, heuristic, reference
from autotune.plugins.resize.peers import peers
from autotune.plugins.resize.problems import Resize, ResizeGradient, bytes_needed, tensors


def _pixels(problem: Resize, rng: np.random.Generator) -> dict[str, Any]:
    """Bytes take their whole range, so that a filter overshoots at both ends."""
    bytes_ = problem.dtype == "uint8"
    return {"x": rng.integers(0, 256, problem.input.shape, np.uint8)} if bytes_ else {}


def _tolerance(problem: Resize) -> Tolerance:
    if problem.filter == "nearest":
        return Tolerance(relative=0, floor=0)
    # A value that lies halfway between two bytes may round to either.
    return Tolerance(absolute=1) if problem.dtype == "uint8" else Tolerance()


FORWARD = Op(
    "interpolate",
    Resize,
    tensors,
    reference.forward,
    algorithms.ALGORITHMS,
    default=heuristic.configs,
    inputs=_pixels,
    check=_tolerance,
    reads=bytes_needed,
    samples=[
        Resize(batch=2, size=(13, 11), channels=3, output_size=(37, 25), mode="bicubic"),
        Resize(batch=3, size=(5, 4, 7), channels=8, scale_factor=(1.7,), dtype="float16"),
        Resize(
            batch=2,
            size=(41, 29),
            channels=2,
            output_size=(9, 12),
            mode="lanczos",
            antialias=True,
            dtype="uint8",
        ),
    ],
    peers=peers,
)
BACKWARD = Op(
    "interpolate_backward",
    ResizeGradient,
    tensors,
    reference.backward,
    algorithms.ALGORITHMS,
    default=heuristic.configs,
    samples=[
        ResizeGradient(
            batch=2, size=(9, 7), channels=8, output_size=(20, 5), mode="bilinear", dtype="bfloat16"
        ),
        ResizeGradient(batch=3, size=(9, 7), channels=3, output_size=(17, 13), mode="bicubic"),
        ResizeGradient(batch=2, size=(3, 11, 5), channels=3, output_size=(7, 6, 11)),
    ],
    peers=peers,
)

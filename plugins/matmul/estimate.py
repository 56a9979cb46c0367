"""The features of a product, for the corrections of its kernels' cost models."""

import math
from functools import lru_cache
from pathlib import Path

from autotune import Device, Plan
from autotune.plugins.common.estimate import Estimator
from autotune.plugins.matmul.problems import Matmul


@lru_cache(maxsize=64)
def _problem_features(problem: Matmul) -> tuple[int, tuple[float, ...]]:
    signature, a, b = problem.tensors(), problem.a, problem.b
    nbytes = signature.bytes_read + signature.bytes_written
    is_smooth = problem.activation is not None and "relu" not in problem.activation
    return nbytes, (
        *(problem.count, problem.m, problem.n, problem.k),
        *(8 * signature.bytes_written / max(nbytes, 1), a.k_major, b.k_major),
        *(math.gcd(pitch * problem.itemsize, 128) for pitch in (a.pitch, b.pitch, problem.n)),
        *(problem.itemsize, problem.dtype == "float32", problem.residual, is_smooth),
    )


ESTIMATOR = Estimator(Path(__file__).with_name("corrections.json"), _problem_features)


def estimate_ns(problem: Matmul, device: Device, plan: Plan) -> float:
    return ESTIMATOR.estimate_ns(plan, device)

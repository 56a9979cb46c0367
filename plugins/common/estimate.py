"""The time that a plan is expected to take: its cost model's, times a learnt correction.

Each kernel's correction is a small neural network over the sizes of the problem, the config and the
launch. benchmarks/fit.py fits them to trials on an H100, and writes a family's corrections.json.
"""

import json
import math
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from autotune import Device, Plan
from autotune.plugins.common.cost import CostedPlan, Occupancy

_MEMORY_NS_PER_BYTE = 0.00032
_L2_NS_PER_BYTE = 0.0047  # for one multiprocessor


class Modelled(NamedTuple):
    """A cost model's estimate, and the inputs of its correction."""

    kernel: str
    time_ns: float
    features: list[float]


class Correction(NamedTuple):
    """Features are held within `low` and `high`, so that nothing is extrapolated."""

    low: NDArray[np.float64]
    high: NDArray[np.float64]
    hidden_weights: NDArray[np.float64]
    hidden_biases: NDArray[np.float64]
    output_weights: NDArray[np.float64]
    output_bias: NDArray[np.float64]

    def factor(self, features: list[float]) -> float:
        inputs = np.minimum(np.maximum(np.log1p(features), self.low), self.high)
        hidden = np.tanh(self.hidden_weights @ inputs + self.hidden_biases)
        return math.exp(self.output_weights @ hidden + self.output_bias)


class Estimator:
    """`describe(problem)` gives the bytes that a family's problem must move, and its sizes."""

    def __init__(self, path: Path, describe: Callable[[Any], tuple[int, Sequence[float]]]) -> None:
        self.path, self._describe = path, describe

    def estimate_ns(self, plan: Plan, device: Device) -> float:
        """Infinite for a plan whose algorithm has no model."""
        if not isinstance(plan, CostedPlan):
            return math.inf
        kernel, time_ns, features = self.modelled(plan, device)
        correction = _corrections(self.path).get(kernel)  # A new kernel has had no trials.
        return time_ns * correction.factor(features) if correction else time_ns

    def modelled(self, plan: CostedPlan, device: Device) -> Modelled:
        problem, launch, tiling, min_resident = plan.main
        occupancy = Occupancy.of(launch, device, min_resident)
        arithmetic, loaded_bytes, stalls, serial = tiling.costs(problem, occupancy)
        nbytes, problem_features = self._describe(problem)
        workspace = sum(1200 + 0.0005 * tensor.nbytes for tensor in plan.workspace.values())
        memory = _MEMORY_NS_PER_BYTE * nbytes
        overlapping = arithmetic, _L2_NS_PER_BYTE * loaded_bytes, stalls, memory
        time_ns = serial + workspace + math.hypot(*overlapping)
        shares = (8 * part / time_ns for part in (*overlapping, serial, workspace))
        fill = 8 * math.prod(launch.grid_xyz) / max(occupancy.blocks * device.multiprocessors, 1)
        resources = launch.shared_bytes // 4096, min_resident, *occupancy
        features = [time_ns, *shares, fill, *resources, *tiling, *problem_features]
        return Modelled(launch.kernel.name, time_ns, features)


@cache
def _corrections(path: Path) -> dict[str, Correction]:
    return {
        kernel: Correction(**{name: np.array(values) for name, values in arrays.items()})
        for kernel, arrays in json.loads(path.read_bytes()).items()
    }

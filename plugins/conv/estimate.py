"""The time that a plan is expected to take: its cost model's, times a learnt correction.

Each kernel's correction is a small neural network over the sizes of the problem, the config and the
launch. benchmarks/conv/fit.py fits them to trials on an H100, and writes corrections.json.
"""

import json
import math
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from autotune import Device, Plan
from autotune.plugins.conv.common.cost import CostedPlan, Occupancy
from autotune.plugins.conv.common.geometry import geometry_of
from autotune.plugins.conv.problems import Conv, DataGradient, WeightGradient

CORRECTIONS = Path(__file__).with_name("corrections.json")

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


def estimate_ns(plan: Plan, device: Device) -> float:
    """Infinite for a plan whose algorithm has no model."""
    if not isinstance(plan, CostedPlan):
        return math.inf
    kernel, time_ns, features = modelled(plan, device)
    return time_ns * _corrections()[kernel].factor(features)


def modelled(plan: CostedPlan, device: Device) -> Modelled:
    conv, launch, tiling, min_resident = plan.main
    occupancy = Occupancy.of(launch, device, min_resident)
    arithmetic, loaded_bytes, stalls, serial = tiling.costs(conv, occupancy)
    memory, problem_features = _problem_features(conv)
    workspace = sum(1200 + 0.0005 * tensor.nbytes for tensor in plan.workspace.values())
    overlapping = arithmetic, _L2_NS_PER_BYTE * loaded_bytes, stalls, memory
    time_ns = serial + workspace + math.hypot(*overlapping)
    shares = (8 * part / time_ns for part in (*overlapping, serial, workspace))
    fill = 8 * math.prod(launch.grid_xyz) / max(occupancy.blocks * device.multiprocessors, 1)
    resources = launch.shared_bytes // 4096, min_resident, *occupancy
    features = [time_ns, *shares, fill, *resources, *tiling, *problem_features]
    return Modelled(launch.kernel.name, time_ns, features)


@lru_cache(maxsize=64)
def _problem_features(conv: Conv) -> tuple[float, tuple[float, ...]]:
    """The time that the problem's traffic to memory takes, and its sizes."""
    geometry, signature = geometry_of(conv), conv.tensors()
    nbytes = signature.bytes_read + signature.bytes_written
    return _MEMORY_NS_PER_BYTE * nbytes, (
        *(geometry.m, geometry.n, geometry.k, geometry.phases, conv.taps, max(conv.stride)),
        *(conv.out_size[-1], 8 * signature.bytes_written / max(nbytes, 1)),
        *(
            math.gcd(count * geometry.itemsize, 128)
            for count in (conv.in_channels, conv.out_channels)
        ),
        *(geometry.itemsize, conv.dtype == "float32", conv.dtype == "bfloat16", conv.groups > 1),
        *(isinstance(conv, DataGradient), isinstance(conv, WeightGradient)),
        *(geometry.batch_norm, geometry.residual),
    )


@cache
def _corrections() -> dict[str, Correction]:
    stored = json.loads(CORRECTIONS.read_bytes())
    return {
        kernel: Correction(**{name: np.array(values) for name, values in arrays.items()})
        for kernel, arrays in stored.items()
    }

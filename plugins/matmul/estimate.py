"""The time that a plan is expected to take on an H100, from what its algorithm counts."""

import math
from typing import NamedTuple

from autotune import Device, Plan
from autotune.plugins.matmul.geometry import geometry_of
from autotune.plugins.matmul.problems import Matmul

_LAUNCH_NS = 1500
_MEMORY_NS_PER_BYTE = 0.00034


class Costs(NamedTuple):
    """Nanoseconds on the busiest multiprocessor."""

    issue: float
    """Issuing instructions."""
    latency: float
    """Waiting for one load after another."""


class CostedPlan(Plan):
    """A plan with its costs, because an algorithm's `estimate` is given no config."""

    costs: Costs

    @classmethod
    def of(cls, plan: Plan, costs: Costs) -> "CostedPlan":
        costed = cls(plan.launches, plan.workspace)
        costed.costs = costs
        return costed


def estimate_ns(problem: Matmul, device: Device, plan: Plan) -> float:
    assert isinstance(plan, CostedPlan)
    geometry = geometry_of(problem)
    memory = _MEMORY_NS_PER_BYTE * (geometry.bytes_read + geometry.bytes_written)
    workspace = sum(1200 + 0.0005 * tensor.nbytes for tensor in plan.workspace.values())
    return _LAUNCH_NS + workspace + math.hypot(memory, *plan.costs)


def rounds(blocks: int, device: Device, resident: int = 1) -> int:
    """How many times over the blocks fill the device."""
    return -(-blocks // (device.multiprocessors * max(resident, 1)))

"""What the algorithms' cost models share. Estimates rank the defaults and vet borrowed configs.

A model gives the nanoseconds that the busiest multiprocessor spends on arithmetic, on loading
operands from the L2, and on stalls. These overlap with each other and with the traffic to memory.
The models' coefficients are a least-squares fit to timings on an H100.
"""

import math
from typing import NamedTuple

from autotune import Device, Launch, Plan
from autotune.plugins.conv.common.geometry import ceil_div
from autotune.plugins.conv.problems import Conv

_MEMORY_NS_PER_BYTE = 0.00032
_L2_NS_PER_BYTE = 0.0047  # for one multiprocessor


class Costs(NamedTuple):
    arithmetic: float
    loaded_bytes: float
    stalls: float
    serial: float
    """The time that overlaps with nothing, such as the launch."""


FREE = Costs(0, 0, 0, 0)


class Occupancy(NamedTuple):
    """A launch, as the busiest multiprocessor sees it."""

    blocks: int
    resident: int
    """The blocks that run at once."""
    warps: int
    """The warps in a block."""

    @classmethod
    def of(cls, launch: Launch, device: Device, min_resident: int = 1) -> "Occupancy":
        """`min_resident` is the second launch bound, which caps the kernel's registers."""
        warps = ceil_div(math.prod(launch.block_xyz), 32)
        # Large clusters do not pack evenly into the groups that multiprocessors come in.
        usable = device.multiprocessors * (0.91 if math.prod(launch.cluster_xyz) > 2 else 1)
        blocks = math.ceil(math.prod(launch.grid_xyz) / usable)
        by_memory = (device.shared_bytes + 1024) // (launch.shared_bytes + 1024)
        by_registers = max(min_resident, 16 // warps)
        return cls(blocks, max(min(blocks, by_memory, by_registers), 1), warps)

    @property
    def waves(self) -> int:
        return ceil_div(self.blocks, self.resident)


class CostedPlan(Plan):
    """A plan with the costs of its main kernel, because `Op.borrows` is given only the plan.

    The costs are not a dataclass field, so that a refit makes no stored result stale.
    """

    costs: Costs

    @classmethod
    def of(cls, plan: Plan, costs: Costs) -> "CostedPlan":
        costed = cls(plan.launches, plan.workspace)
        costed.costs = costs
        return costed


def estimate_ns(conv: Conv, plan: Plan) -> float:
    """Infinite for a plan whose algorithm has no model."""
    if not isinstance(plan, CostedPlan):
        return math.inf
    if plan.costs == FREE or not plan.launches[-1].grid_xyz[0]:
        return 0.0
    arithmetic, loaded_bytes, stalls, serial = plan.costs
    memory = _MEMORY_NS_PER_BYTE * (conv.input.nbytes + conv.weight.nbytes + conv.output.nbytes)
    serial += sum(1200 + 0.0005 * tensor.nbytes for tensor in plan.workspace.values())
    return serial + math.hypot(arithmetic, _L2_NS_PER_BYTE * loaded_bytes, stalls, memory)

"""What the kernels' cost models share. estimate.py turns their costs into a time.

A model gives the nanoseconds that the busiest multiprocessor spends on arithmetic, on loading
operands from the L2, and on stalls. These overlap with each other and with the traffic to memory.
The coefficients are rough figures for an H100.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from autotune import Device, Launch, Plan
from autotune.plugins.common.product import ceil_div

_RESERVED_SHARED_BYTES = 1024  # The driver keeps this much for each block.
# A cluster lies within one of these groups of multiprocessors. The other 8 take only pairs.
_H100_GROUPS = 18, 18, 16, 16, 16, 16, 16, 8


def multiprocessor_shared_bytes(device: Device) -> int:
    return device.shared_bytes + _RESERVED_SHARED_BYTES


def usable_multiprocessors(device: Device, cluster: int) -> int:
    """How many of them clusters of that size can fill at once."""
    if cluster <= 2:
        return device.multiprocessors
    packed = sum(group // cluster * cluster for group in _H100_GROUPS)
    return max(device.multiprocessors * packed // 132, 1)


class Costs(NamedTuple):
    arithmetic: float
    loaded_bytes: float
    stalls: float
    serial: float
    """The time that overlaps with nothing, such as the launch."""


class Occupancy(NamedTuple):
    """A launch, as the busiest multiprocessor sees it."""

    blocks: int
    resident: int
    """The blocks that run at once."""
    warps: int
    """The warps in a block."""

    @classmethod
    def of(cls, launch: Launch, device: Device, min_resident: int) -> "Occupancy":
        """`min_resident` is the second launch bound, which caps the kernel's registers."""
        warps = ceil_div(math.prod(launch.block_xyz), 32)
        usable = usable_multiprocessors(device, math.prod(launch.cluster_xyz))
        blocks = ceil_div(math.prod(launch.grid_xyz), usable)
        block_bytes = launch.shared_bytes + _RESERVED_SHARED_BYTES
        by_memory = multiprocessor_shared_bytes(device) // block_bytes
        by_registers = max(min_resident, 16 // warps)
        return cls(blocks, max(min(blocks, by_memory, by_registers), 1), warps)

    @property
    def waves(self) -> int:
        return ceil_div(self.blocks, self.resident)


class Tiling(Protocol):
    """A named tuple of a config's sizes, as they are resolved for one problem."""

    def __iter__(self) -> Iterator[int]: ...
    def costs(self, problem: Any, occupancy: Occupancy, /) -> Costs: ...


class MainKernel(NamedTuple):
    """The launch that does a plan's arithmetic, and what its costs follow from."""

    problem: Any
    launch: Launch
    tiling: Tiling
    min_resident: int = 1


class CostedPlan(Plan):
    """A plan that knows its main kernel, because an algorithm's `estimate` is given no config.

    That is not a dataclass field, so that a change to a model makes no stored result stale.
    """

    main: MainKernel

    @classmethod
    def of(cls, plan: Plan, main: MainKernel) -> "CostedPlan":
        costed = cls(plan.launches, plan.workspace)
        costed.main = main
        return costed

"""What a compiled kernel takes of a GPU's multiprocessor, and how full it can keep it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

from autotune.backends.binaries import Binary
from autotune.contract import Device, Plan

_WARP = 32
_REGISTER_FILES, _REGISTERS_IN_A_FILE, _REGISTER_UNIT = 4, 16384, 256
# The most warps and blocks on a multiprocessor, by compute capability. Others have 48 and 24.
_MOST_RESIDENT = {75: (32, 16), 86: (48, 16), 87: (48, 16)}
_MOST_RESIDENT |= dict.fromkeys((50, 52, 60, 61, 70, 80, 90, 100, 103), (64, 32))
# Before sm_70, one block cannot have all of a multiprocessor's shared memory.
_SHARED_KIB = {50: 64, 52: 96, 60: 64, 61: 96}


class Usage(NamedTuple):
    """What a compiler says of a kernel, as `Resources.of` takes it."""

    threads: int
    registers: int
    spill_bytes: int
    shared_bytes: int


@dataclass(frozen=True)
class Resources:
    registers: int
    """Those of one thread."""
    spill_bytes: int
    """What one thread stores to local memory for lack of registers."""
    shared_bytes: int
    """A block's, static and dynamic together."""
    occupancy: float
    """The share of a multiprocessor's warps that can be resident at once."""

    @classmethod
    def of(
        cls, device: Device, threads: int, registers: int, spill_bytes: int, shared_bytes: int
    ) -> Self:
        """For blocks of `threads`, by the rules of CUDA's occupancy calculator."""
        most_warps, most_blocks = _MOST_RESIDENT.get(device.capability, (48, 24))
        warps = math.ceil(threads / _WARP)
        of_a_warp = _rounded_up(max(registers, 1) * _WARP, _REGISTER_UNIT)
        fitting_warps = _REGISTER_FILES * (_REGISTERS_IN_A_FILE // of_a_warp)
        reserved, unit = (1024, 128) if device.capability >= 80 else (0, 256)
        room = 1024 * _SHARED_KIB.get(device.capability, 0) or device.shared_bytes + reserved
        fitting_blocks = room // _rounded_up(max(shared_bytes + reserved, 1), unit)
        blocks = min(most_blocks, fitting_blocks, min(most_warps, fitting_warps) // warps)
        return cls(registers, spill_bytes, shared_bytes, blocks * warps / most_warps)


RESOURCE_NAMES = tuple(field.name for field in fields(Resources))


def plan_resources(device: Device, plan: Plan, binaries: Sequence[Binary]) -> Resources | None:
    """Those of the launch whose blocks hold the most registers. The CPU has none."""
    if not (device.is_gpu and plan.launches):
        return None
    launches = zip(plan.launches, binaries, strict=True)
    launch, binary = max(
        launches, key=lambda each: math.prod(each[0].block_xyz) * each[1].registers
    )
    usage = binary.registers, binary.spilled_bytes, binary.shared_bytes + launch.shared_bytes
    return Resources.of(device, math.prod(launch.block_xyz), *usage)


def _rounded_up(size: int, unit: int) -> int:
    return size + -size % unit

"""What the hardware allows a wgmma kernel."""

from autotune import Device, require
from autotune.plugins.common.cost import multiprocessor_shared_bytes
from autotune.plugins.common.product import ceil_div

SWIZZLE_PERIOD = 1024
MAX_CLUSTER = 8

_BLOCK_OVERHEAD = 3 * 1024  # shared memory for barriers, for alignment and for the driver
_REGISTERS_PER_LANE = 512  # in each of a multiprocessor's four warp schedulers


def require_sm90(dtype: str, device: Device) -> None:
    require(device.capability == 90, "wgmma needs sm_90")
    require(dtype != "float64", "tensor cores are not used for float64")
    require(device.alignment >= 16, "tensor maps need 16-byte alignment")


def registers_per_thread(warps: int) -> int:
    """The registers that each thread can have while a multiprocessor holds that many warps."""
    return _REGISTERS_PER_LANE // ceil_div(warps, 4) // 8 * 8


def max_warps(registers: int) -> int:
    """The most warps that a multiprocessor holds if each thread has that many registers."""
    return 4 * (_REGISTERS_PER_LANE // (8 * ceil_div(registers, 8)))


def room_for_stages(device: Device, resident: int = 1) -> int:
    """The bytes of shared memory that each of `resident` blocks can give to its pipelines."""
    return multiprocessor_shared_bytes(device) // resident - _BLOCK_OVERHEAD


def shared_bytes_to_spread(blocks: int, device: Device) -> int:
    """So much shared memory that no multiprocessor holds more than its share of the blocks.

    Blocks start while the previous kernel drains, and would fill the first multiprocessors to come
    free. In a network, that can double a layer's time.
    """
    return multiprocessor_shared_bytes(device) // (ceil_div(blocks, device.multiprocessors) + 1)

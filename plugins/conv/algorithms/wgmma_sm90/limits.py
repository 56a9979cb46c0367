"""What the hardware allows both wgmma kernels."""

from autotune import Device, require
from autotune.plugins.conv.common.geometry import ceil_div
from autotune.plugins.conv.problems import Conv

SWIZZLE_PERIOD = 1024

_BLOCK_OVERHEAD = 3 * 1024  # shared memory for barriers, for alignment and for the driver
_REGISTERS_PER_LANE = 512  # in each of a multiprocessor's four warp schedulers


def require_wgmma(conv: Conv, device: Device) -> None:
    require(device.capability == 90, "wgmma needs sm_90")
    require(len(conv.size) <= 2 and conv.groups == 1, "there are groups, or three axes")
    require(device.alignment >= 16, "tensor maps need 16-byte alignment")
    require(conv.in_channels * conv.input.itemsize % 32 == 0, "inputs come 32 bytes at a time")
    reach = max(*conv.extent, *map(sum, zip(conv.padding, conv.end_padding, strict=True)))
    require(reach < 128 and max(conv.stride) <= 8, "the window is too large for a tensor map")


def registers_per_thread(warps: int) -> int:
    """The registers that each thread can have while a multiprocessor holds that many warps."""
    return _REGISTERS_PER_LANE // ceil_div(warps, 4)


def room_for_stages(device: Device, resident: int = 1) -> int:
    """The bytes of shared memory that each of `resident` blocks can give to its pipelines."""
    return (device.shared_bytes + 1024) // resident - _BLOCK_OVERHEAD


def swizzled_bytes(rows: int, row_bytes: int) -> int:
    """The size of a tile in shared memory, rounded up so that the next one starts a swizzle."""
    return SWIZZLE_PERIOD * ceil_div(rows * row_bytes, SWIZZLE_PERIOD)
